"""Frames that carry their own index, so that a shifted or repeated one shows."""

import numpy as np

BITS = 12


def painted_frame(index, size=(48, 96)):
    """uint8 RGB. The top quarter spells `index` in 12 blocks: white is 1, the highest bit left.

    Below it the left half is red and the right half green, which shows flips and channel swaps.
    """
    height, width = size
    frame = np.empty((height, width, 3), np.uint8)
    frame[:, : width // 2] = (200, 60, 30)
    frame[:, width // 2 :] = (40, 160, 90)
    bits = (index >> (BITS - 1 - np.arange(width) * BITS // width)) & 1
    frame[: height // 4] = 255 * bits[:, None]
    return frame


def painted_frames(indices, size=(48, 96)):
    """uint8 (T, H, W, 3), for a list of indices or for the first so many."""
    indices = range(indices) if isinstance(indices, int) else indices
    return np.stack([painted_frame(index, size) for index in indices])


def read_index(frame):
    """The index painted on a frame, which may have been resized or compressed since."""
    height, width = frame.shape[:2]
    centres = ((np.arange(BITS) + 0.5) * width / BITS).astype(int)
    bits = frame[height // 8, centres].mean(axis=-1) > 127
    return int(bits @ (1 << np.arange(BITS)[::-1]))


def read_indices(frames):
    return [read_index(frame) for frame in frames]
