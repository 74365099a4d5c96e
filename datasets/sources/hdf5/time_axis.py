"""Which datasets of an HDF5 episode have one row a step, and how many steps there are."""

import re
from collections import Counter

import h5py
import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.warn_once import WarnOnce
from trackpolicy.datasets.limits import check_length
from trackpolicy.datasets.sources.hdf5.file import first_unwritten_row, read, where
from trackpolicy.datasets.sources.layouts import CALIBRATION, is_observation

_ACTION = re.compile(r"actions?([/.]|$)")
_RECORDER_GROUPS = {"observation", "action", "state", "supervision"}


def is_action(key: str) -> bool:
    return bool(_ACTION.match(key))


def count_steps(rows: dict[str, int], cameras: set[str], label: str) -> int:
    """The action's rows, or else the cameras', or else the commonest number."""
    for wanted in (is_action, cameras.__contains__, lambda key: not CALIBRATION.search(key)):
        if counts := Counter(count for key, count in rows.items() if wanted(key)):
            steps = max(counts, key=lambda count: (counts[count], count))
            return check_length(steps, label)
    raise InputError(f"{label} holds nothing with a time axis. Move the file out of the source.")


def must_follow_steps(key: str, dataset: h5py.Dataset, steps: int) -> bool:
    """Whether other rows than `steps` mean damage, rather than a constant or a faster clock."""
    return is_action(key) or is_observation(key, dataset.shape, dataset.dtype, steps)


def recorded_steps(
    group: h5py.Group, leaves: dict[str, h5py.Dataset], warnings: WarnOnce
) -> int | None:
    """How many rows of an mbodied recording are real, or None if this is no such recording.

    Its recorder allocates rows ahead, and writes their number to `size` when it closes.
    """
    tops = {key.partition("/")[0] for key in leaves}
    grows = any(leaf.maxshape[0] is None or "space_type" in leaf.attrs for leaf in leaves.values())
    if not tops & _RECORDER_GROUPS or not (grows or tops <= _RECORDER_GROUPS):
        return None  # `size` may mean anything there
    most = check_length(max(map(len, leaves.values())), where(group))
    size = group.attrs.get("size")
    if isinstance(size, int | float | np.integer | np.floating):
        if check_length(size, where(group)) > most:
            raise InputError(
                f"{where(group)} declares size={size}, but has only {most} rows. Copy it again."
            )
        return int(size)
    if not (grows and tops <= _RECORDER_GROUPS):
        return None
    steps = 0
    for leaf in sorted(leaves.values(), key=lambda leaf: leaf.nbytes):
        steps = _last_used_row(leaf, steps) + 1
    if steps < most:
        warnings.note(
            "size",
            f"{where(group)} has no `size` attribute. Its last {most - steps} rows are blank in "
            "every dataset, so they are taken as never recorded.",
        )
    return steps


def _last_used_row(dataset: h5py.Dataset, start: int) -> int:
    """The last row that is not blank, or `start` - 1 if none is from `start` on."""
    stop = len(dataset)
    if stop > 2 * start and dataset.nbytes > 2**26:  # spare reading a long stretch of nothing
        stop = min(stop, 2 * (first_unwritten_row(dataset, range(stop)) or stop))
    step = max(1, 2**22 * len(dataset) // max(1, dataset.nbytes))
    for end in range(stop, start, -step):
        rows = range(max(start, end - step), end)
        block = read(dataset, rows).reshape(len(rows), -1)
        if block.dtype.kind in "OS":
            block = np.vectorize(len, otypes=[int])(block)
        if (used := np.flatnonzero((block != np.zeros((), block.dtype)).any(axis=1))).size:
            return rows[used[-1]]
    return start - 1
