"""Telling a recording by its content, whatever it is called or numbered."""

import hashlib
import re
from collections.abc import Callable, Iterable

import numpy as np

FIRST_FRAMES = 16

_NUMBERING = re.compile(
    r"index|idx|id|(.*[/.])?_?(episode|ep|traj|trajectory|demo|task)_(index|idx|id)"
    r"|.*(file_?(path|name)|folderpath)|path",
    re.IGNORECASE,
)


def is_numbering(key: str) -> bool:
    """Whether this array or fact says where an episode lies, rather than what happened in it."""
    return bool(_NUMBERING.fullmatch(key))


def recording_key(
    length: int,
    keys: Iterable[str],
    array: Callable[[str], np.ndarray],
    frames: Iterable[np.ndarray],
    all_arrays: bool = False,
) -> str:
    """From the action where that tells it apart, since videos get encoded again.

    Otherwise from all arrays and `frames`, which yields each camera's first ones.
    """
    keys = sorted(key for key in keys if not is_numbering(key))
    action = array("action").reshape(length, -1) if "action" in keys else np.zeros((0, 0))
    is_telling = action.dtype.kind == "f" and len(np.unique(action, axis=0)) > 2
    digest = hashlib.sha256()
    for values in [action] if is_telling and not all_arrays else map(array, keys):
        digest.update(
            values.tobytes() if values.dtype.kind in "biuf" else str(values.tolist()).encode()
        )
    for frame in () if is_telling else frames:
        digest.update(frame.tobytes())
    return f"{length}-{digest.hexdigest()[:16]}"


def is_next_step(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether `first` (T, ...) is always what `second` is one step later, and no mere count."""
    if first.shape != second.shape or len(first) < 4 or not np.array_equal(first[:-1], second[1:]):
        return False
    return bool(np.diff(first, 2, axis=0).any()) and not np.array_equal(first, second)
