"""Where the episodes of an HDF5 file are."""

import itertools
import re
from typing import NamedTuple

import h5py
import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import matches, natural_key
from trackpolicy.datasets.guards import as_text
from trackpolicy.datasets.limits import check_length
from trackpolicy.datasets.sources.hdf5.file import read, where
from trackpolicy.datasets.sources.layouts import MARKERS, episode_bounds
from trackpolicy.datasets.sources.search import SPLITS

_NUMBERED = re.compile(
    r"(demo|demonstration|traj|trajectory|episode|ep|rollout|trial|run)?[ _-]?[0-9]+", re.I
)
_CONTAINERS = ("data", "demos", "demonstrations", "episodes", "rollouts", "trajectories")
_STEP_KEYS = ("action", "actions", "obs", "observation", "observations")


class Span(NamedTuple):
    """One episode: a group, or some rows of a group that holds many end to end."""

    group: str  # empty for the root
    rows: range | None = None
    total: int | None = None  # the rows of all those episodes
    masks: tuple[str, ...] = ()  # robomimic's named subsets that list it


def find_spans(file: h5py.File, groups: list[str], ignore: list[str]) -> dict[str, Span]:
    """The episodes in order, by their names within the file. A lone one has an empty name."""
    if groups:
        names = [name for pattern in groups for name in _glob(file, pattern.strip("/").split("/"))]
        if not names:
            raise InputError(
                f"{file.filename} has no group that matches reader.groups={groups}. "
                f"At its top are: {', '.join(list(map(as_text, file))[:10])}."
            )
    elif bounds := _bounds(file, ignore):
        group = "data" if isinstance(file.get("data"), h5py.Group) else ""
        pairs = enumerate(itertools.pairwise(bounds))
        return {f"episode_{k}": Span(group, range(*pair), bounds[-1]) for k, pair in pairs}
    else:
        names = _episode_groups(file, "")
    masks = read_masks(file)
    spans = {}
    for name in sorted(names, key=natural_key):
        demo = name.rpartition("/")[2]
        spans[name] = Span(name, masks=tuple(mask for mask in masks if demo in masks[mask]))
    return spans or {"": Span("")}


def read_masks(file: h5py.File) -> dict[str, set[str]]:
    group = file.get("mask")
    members = group.items() if isinstance(group, h5py.Group) else ()
    return {
        as_text(name): {as_text(demo) for demo in read(mask, range(len(mask)))}
        for name, mask in members
        if isinstance(mask, h5py.Dataset) and mask.ndim == 1 and h5py.check_string_dtype(mask.dtype)
    }


def _subgroups(group: h5py.Group) -> list[str]:
    """Broken links count, so that a lost episode is reported rather than passed over."""
    return [name for name in group if not isinstance(group.get(name), h5py.Dataset | h5py.Datatype)]


def _glob(group: h5py.Group, parts: list[str]) -> list[str]:
    names = [name for name in _subgroups(group) if matches(name, parts[:1])]
    if len(parts) == 1:
        return names
    return [f"{name}/{below}" for name in names for below in _glob(group[name], parts[1:])]


def _episode_groups(group: h5py.Group, prefix: str) -> list[str]:
    """Numbered groups, and the groups in a container such as `data`, down to three levels."""
    if any(key in group for key in _STEP_KEYS) or prefix.count("/") > 2:
        return []
    container = prefix.rstrip("/").rpartition("/")[2] in _CONTAINERS
    found = []
    for name in _subgroups(group):
        child = group.get(name)
        has_steps = child is not None and any(key in child for key in _STEP_KEYS)
        numbered = _NUMBERED.fullmatch(name)
        # A bare number further down is more likely a camera than an episode.
        if (numbered and (numbered[1] or container or has_steps or not prefix)) or (
            container and has_steps
        ):
            found.append(prefix + name)
        elif child is not None:
            below = _episode_groups(child, f"{prefix}{name}/")
            found += below or ([prefix + name] if name in SPLITS and has_steps else [])
    return found


def _bounds(file: h5py.File, ignore: list[str]) -> list[int]:
    found = {key: file.get(key) for key in MARKERS if not matches(key, ignore)}
    found = {key: one for key, one in found.items() if isinstance(one, h5py.Dataset) and one.shape}

    def whole(key: str) -> np.ndarray:
        return read(found[key], range(check_length(len(found[key]), where(found[key]))))

    return episode_bounds(found, whole, file.filename)
