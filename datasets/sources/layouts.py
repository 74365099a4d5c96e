"""The rules for how steps lie in a file, which hold for every format that has bare arrays."""

import re
from collections.abc import Callable, Iterable

import numpy as np

from trackpolicy.common.errors import InputError

_ENDS = ("episode_ends", "meta/episode_ends")
_NUMBERS = ("episode_index", "episode_idx", "episode_id", "traj_index", "traj_id")
_FIRST = ("is_first", "episode_starts", "episode_start")
_LAST = (
    *("terminals", "timeouts", "terminal", "done", "dones", "is_last", "is_terminal"),
    *("terminated", "truncated", "terminations", "truncations"),
)
MARKERS = (*_ENDS, *_NUMBERS, *_FIRST, *_LAST)
CALIBRATION = re.compile(r"intrinsic|extrinsic|calib|distortion|camera_matrix|(^|[/_])K$", re.I)
_STATE = re.compile(r"(next_)?(obs|observations?|states?|proprio)(/|$)")


def episode_bounds(
    keys: Iterable[str], read: Callable[[str], np.ndarray], where: object
) -> list[int]:
    """The rows at which episodes begin and end in a file that holds them end to end; or none.

    `keys` are its arrays that have a time axis.
    """
    keys = {*keys}
    for key in (key for key in _ENDS if key in keys):
        return bounds_from_ends(read(key), f"{key} in {where}")
    found = {key: read(key) for key in MARKERS if key in keys}
    found = {k: v.ravel() for k, v in found.items() if v.dtype.kind in "biuf" and v.size == len(v)}
    total = max(map(len, found.values()), default=0)
    found = {key: values for key, values in found.items() if len(values) == total}
    starts = np.zeros(total + 1, bool)
    for key in (key for key in (*_NUMBERS, *_FIRST) if key in found):
        starts[1:-1] = np.diff(found[key]) != 0 if key in _NUMBERS else found[key][1:] != 0
        break
    else:
        flags = [key for key in _LAST if key in found]
        starts[1:] = np.any([found[key] != 0 for key in flags], axis=0) if flags else False
        if {"terminals", "timeouts"} <= {*flags}:  # D4RL, where an episode may have one step
            return sorted({0, total, *np.flatnonzero(starts).tolist()})
        rises = np.flatnonzero(starts[1:] & ~starts[:-1])
        if len(rises) == 1 and starts[rises[0] + 1 :].all():  # it stays set once a task is done
            return []
        if (starts[1:] & starts[:-1]).any():
            raise InputError(
                f"In {where}, {' or '.join(flags)} is set for some steps in a row and then "
                "cleared, so it may or may not mark where episodes end. If it is one episode, add "
                f"'+reader.ignore=[{','.join(flags)}]'. Otherwise save episode_ends in it."
            )
    inner = (np.flatnonzero(starts[1:-1]) + 1).tolist()
    return [0, *inner, total] if inner else []


def bounds_from_ends(ends: np.ndarray, where: object) -> list[int]:
    """The first row of each episode and the end of the last, from the row after each one's last."""
    bounds = np.concatenate([[0], ends if ends.dtype.kind in "iuf" else [np.nan]])
    if not (np.isfinite(bounds).all() and (np.diff(bounds) >= 0).all() and (bounds % 1 == 0).all()):
        raise InputError(
            f"{where} must hold rising whole numbers: the row after each episode's last."
        )
    return [int(bound) for bound in bounds]


def has_final_observation(rows: int, steps: int) -> bool:
    """Whether the last row follows the last action. Fewer than five may be a matrix or a pose."""
    return rows == steps + 1 and rows > 4


def is_observation(key: str, shape: tuple[int, ...], dtype: np.dtype, steps: int) -> bool:
    """Whether an array is read at every step, rather than a constant or on a faster clock."""
    rows = shape[0] if shape else 1
    constant = CALIBRATION.search(key) or dtype.kind in "OSU"
    constant = constant or (len(shape) == 1 and rows <= 16) or rows <= 1
    return bool(_STATE.match(key)) and not constant and rows < 2 * steps
