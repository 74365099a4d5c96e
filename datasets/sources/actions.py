"""The rule that an episode's action, where it has one, is the array `action`."""

import math
import re
from collections.abc import Sequence

import numpy as np

from trackpolicy.common.names import natural_key
from trackpolicy.datasets.sources.base import SourceEpisode

_ORDERS = (
    ("x", "y", "z", "w"),
    ("roll", "pitch", "yaw"),
    ("rx", "ry", "rz"),
    ("qx", "qy", "qz", "qw"),
)
_RANKS = {name: rank for rank, name in enumerate(name for order in _ORDERS for name in order)}


def name_action(episode: SourceEpisode) -> SourceEpisode:
    """Give `episode` an array `action`, in place, if it holds an action under another name.

    `actions` is renamed. The numeric leaves of a nested action (`action/arm/position`, or with
    dots) stay, and are also joined. The order is recorded in `metadata["action_parts"]` and in
    the column names. It is by name, but x, y, z, roll, pitch, yaw are in pose order and a
    gripper comes last.
    """
    arrays = episode.arrays
    if "action" in arrays:
        return episode
    if "actions" in arrays:
        arrays["action"] = arrays.pop("actions")
        if "actions" in episode.columns:
            episode.columns["action"] = episode.columns.pop("actions")
        return episode
    for prefix in ("action/", "action.", "actions/", "actions."):
        leaves = [key for key in arrays if key.startswith(prefix) and is_numeric(arrays[key])]
        if leaves:
            join_action(episode, sorted(leaves, key=_action_order))
            break
    return episode


def join_action(episode: SourceEpisode, leaves: Sequence[str]) -> None:
    """Make `action` of these leaves, and record their order."""
    episode.arrays["action"], names = join(episode, leaves)
    episode.columns["action"] = [re.sub(r"^actions?[/.]", "", name) for name in names]
    episode.metadata["action_parts"] = list(leaves)


def join(episode: SourceEpisode, keys: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """The arrays `keys`, flattened and side by side (T, D), and a name for each column."""
    parts = [flatten(episode.arrays[key]) for key in keys]
    names = [name for key in keys for name in column_labels(episode, key)]
    return np.concatenate(parts, axis=1), names


def flatten(array: np.ndarray) -> np.ndarray:
    """(T, ...) as (T, D)."""
    return array.reshape(len(array), math.prod(array.shape[1:]))


def column_labels(episode: SourceEpisode, key: str) -> list[str]:
    """Names for the columns of the flattened array `key` that say where they came from."""
    width = math.prod(episode.arrays[key].shape[1:])
    if width == 1:
        return [key]
    names = episode.columns.get(key, [])
    return [f"{key}[{name}]" for name in (names if len(names) == width else range(width))]


def is_numeric(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf"


def _action_order(key: str) -> list[tuple[bool, int, object]]:
    return [
        ("grip" in part or "grasp" in part, _RANKS.get(part, len(_RANKS)), natural_key(part))
        for part in key.lower().replace(".", "/").split("/")
    ]
