"""What a policy reads and gives. It needs neither a store nor a reader."""
