"""Image encoders: modules with a `width` that map frames (N, 3, H, W) to (N, width)."""
