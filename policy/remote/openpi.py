"""What the example clients of openpi do to frames, and what they expect of a chunk."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from trackpolicy.datasets.images import Size, resize, size_of

_SIDE = 224  # of the square to which they pad each frame


class Client(NamedTuple):
    key: str  # that only its requests have
    chunk: int  # actions that it must get
    turns: bool = False  # its simulator's frames by 180 degrees


CLIENTS = {
    "aloha": Client("images/cam_high", 25),
    "droid": Client("observation/exterior_image_1_left", 10),
    "libero": Client("observation/image", 5, turns=True),
}


def client_of(request: Mapping[str, Any]) -> str | None:
    squares = ((_SIDE, _SIDE, 3), (3, _SIDE, _SIDE))
    return next((n for n, c in CLIENTS.items() if np.shape(request.get(c.key, 0)) in squares), None)


def restored(frame: np.ndarray, size: Size) -> np.ndarray:
    """With its channels last, and if it was padded from `size` to the square, as it was before."""
    if frame.ndim == 3 and len(frame) == 3 != frame.shape[2]:
        frame = np.ascontiguousarray(frame.transpose(1, 2, 0))
    if frame.shape != (_SIDE, _SIDE, 3) or size_of(frame) == size:
        return frame
    height, width = (int(side / (max(size) / _SIDE)) for side in size)
    top, left = (_SIDE - height) // 2, (_SIDE - width) // 2
    picture = frame[top : top + height, left : left + width]
    return resize(picture, size) if np.count_nonzero(picture) == np.count_nonzero(frame) else frame


def with_length(chunk: np.ndarray, length: int, velocities: list[int]) -> np.ndarray:
    """`chunk` (T, A), cut short or followed by actions that hold the robot still."""
    held = np.repeat(chunk[-1:], max(0, length - len(chunk)), axis=0)
    held[:, velocities] = 0
    return np.vstack([chunk[:length], held])
