"""Diffusion Policy's Zarr layout, with or without videos beside it."""
