"""From stores to training batches: windows, splits, sampling and statistics."""
