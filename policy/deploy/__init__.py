"""The exported policy: its files, and its use on raw observations."""
