"""The largest sizes that a source or a store may declare. docs/your-data.md lists them."""

import math
from collections.abc import Sequence
from typing import Any

from trackpolicy.common.errors import InputError

MAX_STEPS = 10_000_000  # of one episode: more than two days at 50 Hz
MAX_FRAME_PIXELS = 8192 * 8192
MAX_ARRAY_BYTES = 4 * 2**30  # read in one piece
MAX_METADATA_VALUES = 1024  # of one array that has no entry for each step


def check_length(steps: Any, where: object) -> int:
    """A declared number of steps, as an int."""
    try:
        plausible = not isinstance(steps, bool) and int(steps) == steps and 0 <= steps <= MAX_STEPS
    except (TypeError, ValueError, OverflowError):
        plausible = False
    if not plausible:
        raise InputError(
            f"{where} declares {steps} steps, but an episode has a whole number from 0 to "
            f"{MAX_STEPS:,}. Repair the file or copy it again."
        )
    return int(steps)


def check_frame_size(height: int, width: int, where: object) -> None:
    if min(height, width) < 1 or int(height) * int(width) > MAX_FRAME_PIXELS:
        raise InputError(
            f"{where} declares frames of {height}x{width} pixels, but the most that is read is "
            "the area of 8192x8192. Repair the file or copy it again."
        )


def check_array_size(shape: Sequence[int], itemsize: int, where: object) -> None:
    size = math.prod(int(side) for side in shape) * itemsize
    if size > MAX_ARRAY_BYTES:
        raise InputError(
            f"{where} declares the shape {tuple(shape)}, which takes {size / 2**30:,.1f} GiB; "
            f"the limit is {MAX_ARRAY_BYTES // 2**30} GiB. Repair the file, or leave this out."
        )


def as_rate(value: Any, name: str) -> float:
    """A number of steps or frames a second, from a config or from metadata."""
    try:
        if not isinstance(value, bool) and 0 < float(value) <= 10_000:
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{name} is {value!r}. Give the steps a second, above 0 and up to 10,000.")
