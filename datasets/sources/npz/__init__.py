"""A NumPy archive for each episode."""
