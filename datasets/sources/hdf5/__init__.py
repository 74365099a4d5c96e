"""HDF5 files with a time axis."""
