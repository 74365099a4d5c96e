"""The `reader` section of `task=droid`, checked."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from trackpolicy.common.checks import check_fields
from trackpolicy.common.errors import InputError
from trackpolicy.common.names import suggest
from trackpolicy.preprocess.droid.geometry import GRIPPER_POINTS


@dataclass(frozen=True)
class DroidOptions:
    """configs/task/droid.yaml explains each."""

    outcome: str | None = None
    min_frames: int = 10
    max_frames: int | None = None
    min_visible: int = 2
    start_when_visible: bool = False
    keep_uncalibrated: bool = False
    borrow_minutes: float = 0
    require_refined: bool = True
    max_loss: float | None = None
    intrinsics_width: int | None = None
    gripper_points: Sequence[Sequence[float]] = GRIPPER_POINTS

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "DroidOptions":
        """Null stands for the default."""
        known = [field.name for field in fields(cls)]
        for name in given.keys() - {*known}:
            raise InputError(f"DROID's reader has no option {name!r}. {suggest(name, known)}")
        options = cls(**{name: value for name, value in given.items() if value is not None})
        check_fields(options, "reader.", max_frames=1, intrinsics_width=1)
        if options.outcome not in (None, "success", "failure"):
            raise InputError(f"reader.outcome={options.outcome!r}: give success, failure or null.")
        if not _are_points(options.gripper_points):
            raise InputError("reader.gripper_points must be a list of [x, y, z] in metres.")
        if options.max_frames is not None and options.max_frames < options.min_frames:
            raise InputError("reader.max_frames is below reader.min_frames, which keeps nothing.")
        if options.min_visible > len(options.gripper_points):
            raise InputError("reader.min_visible is above the number of gripper points. Lower it.")
        return options


def _are_points(value: Any) -> bool:
    try:
        return len(value) > 0 and all(len(p) == 3 and all(map(math.isfinite, p)) for p in value)
    except TypeError:
        return False
