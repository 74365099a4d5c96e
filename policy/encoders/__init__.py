"""Encoders of frames and of points.

An image encoder has a `width`, and maps frames (N, 3, H, W) to (N, width). For language and for a
track predictor it also offers the two halves of that: `maps` gives (N, `channels`, h, w), and
`locate` turns those into points. A pretrained one has a `mean_std` (2, 3), which then stands for
`normalize.images=imagenet`.
"""
