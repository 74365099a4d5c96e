"""What an audit reports."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import suggest

ERROR, WARNING = "error", "warning"

KINDS = (
    "unreadable",
    "damaged_store",
    "nan_values",
    "infinite_values",
    "frame_count_mismatch",
    "black_video",
    "frozen_video",
    "split_leak",
    "duplicate_episode",
    "timestamp_order",
    "timestamp_gap",
    "timestamp_drift",
    "absent_camera",
    "absent_array",
    "shape_mismatch",
    "column_mismatch",
    "action_copies_state",
    "future_input",
    "quaternion_sign",
    "stale_frame",
    "moved_camera",
    "constant_column",
    "action_outlier",
    "action_jump",
    "idle_start",
    "empty_instruction",
    "absent_tracks",
    "lost_tracks",
    "lost_point",
    "gripper_mismatch",
)


@dataclass(frozen=True)
class Finding:
    """An error is data that is broken. A warning is worth a look, but may be meant."""

    kind: str  # one of KINDS
    severity: str
    episode: str | None  # its id; None for the data set as a whole
    key: str | None  # the array or camera
    step: int | None  # the first that is affected
    message: str


def known_kinds(names: Iterable[str], also: Iterable[str] = ()) -> set[str]:
    wanted, known = set(names), [*KINDS, *also]
    for name in sorted(wanted.difference(known)):
        raise InputError(f"There is no finding {name!r}. {suggest(name, known)}")
    return wanted


def at_steps(mask: np.ndarray) -> str:
    """Where `mask` (T,) holds, in words: "step 3", or "steps 3-5, 9 (4 of 20)"."""
    count, edges = int(mask.sum()), np.flatnonzero(np.diff(mask, prepend=False, append=False))
    runs = [range(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]
    if count == 1:
        return f"step {runs[0].start}"
    if count == len(mask):
        return f"all {count} steps"
    spans = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:4]]
    return f"steps {', '.join(spans)}{', ...' if len(runs) > 4 else ''} ({count} of {len(mask)})"
