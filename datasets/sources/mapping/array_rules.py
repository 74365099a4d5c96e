"""Building an array as a mapping's rule says: joined, with columns picked and named."""

import numpy as np

from trackpolicy.common.names import suggest
from trackpolicy.datasets.sources.actions import column_labels, flatten, is_numeric
from trackpolicy.datasets.sources.base import SourceEpisode
from trackpolicy.datasets.sources.mapping.spec import ArrayPart, ArrayRule


class RuleMismatch(Exception):
    """A rule does not fit one episode. Whether the rule or the episode is at fault is open."""


def build_array(rule: ArrayRule, episode: SourceEpisode) -> tuple[np.ndarray, list[str] | None]:
    if len(rule.parts) == 1:
        array, names = _read_part(rule.parts[0], episode)
    else:
        arrays = [_read_part(part, episode)[0] for part in rule.parts]
        if not all(map(is_numeric, arrays)):
            raise RuleMismatch(f"only numbers can be joined, and one of {rule.keys} holds text.")
        array = np.concatenate([flatten(array) for array in arrays], axis=1)
        names = [label for part in rule.parts for label in _part_labels(part, episode)]
    array, names = _pick(array, names, rule.columns)
    if rule.shape is not None:
        array = array[:, None] if array.ndim == 1 and rule.shape == [1] else array
        if list(array.shape[1:]) != rule.shape:
            raise RuleMismatch(
                f"shape_meta declares {rule.shape}, but a step has {list(array.shape[1:])}. "
                "Correct the shape, or pick columns under mapping.arrays."
            )
    if rule.names is not None:
        width = array.shape[-1] if array.ndim > 1 else 1
        if len(rule.names) != width:
            raise RuleMismatch(f"there are {len(rule.names)} names for {width} columns.")
        array, names = (array if array.ndim > 1 else array[:, None]), rule.names
    return array, names


def _read_part(part: ArrayPart, episode: SourceEpisode) -> tuple[np.ndarray, list[str] | None]:
    if part.key in episode.cameras:
        raise RuleMismatch(f"{part.key!r} is a camera, not an array. List it under `cameras`.")
    if part.key not in episode.arrays:
        raise RuleMismatch(f"there is no array {part.key!r}. {suggest(part.key, episode.arrays)}")
    return _pick(episode.arrays[part.key], episode.columns.get(part.key), part.columns)


def _part_labels(part: ArrayPart, episode: SourceEpisode) -> list[str]:
    labels = np.reshape(column_labels(episode, part.key), (1, *episode.arrays[part.key].shape[1:]))
    return _pick(labels, episode.columns.get(part.key), part.columns)[0].ravel().tolist()


def _pick(
    array: np.ndarray, names: list[str] | None, columns: list[int | str] | None
) -> tuple[np.ndarray, list[str] | None]:
    """Choose along the last axis, by position or name."""
    if columns is None:
        return array, names
    array = array if array.ndim > 1 else array[:, None]
    width = array.shape[-1]
    names = names if names and len(names) == width else None
    positions = []
    for column in columns:
        if isinstance(column, str):
            if not names:
                raise RuleMismatch(
                    f"the columns have no names, so give {column!r} by its position."
                )
            if column not in names:
                raise RuleMismatch(f"there is no column {column!r}. {suggest(column, names)}")
            column = names.index(column)
        if not -width <= column < width:
            raise RuleMismatch(f"there is no column {column}; they run from 0 to {width - 1}.")
        positions.append(column)
    return array[..., positions], names and [names[position] for position in positions]
