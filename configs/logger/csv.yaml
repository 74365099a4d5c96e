# Metrics in run_dir/metrics.csv, and pictures in run_dir/images/.
kind: csv
