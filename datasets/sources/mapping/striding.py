"""Keeping some of an episode's steps."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.sources.base import Camera, SourceEpisode
from trackpolicy.datasets.tracks import Segment


def sliced(episode: SourceEpisode, steps: range) -> SourceEpisode:
    """These `steps` of everything that has a time axis."""
    rows = slice(steps.start, steps.stop, steps.step)
    for name, array in episode.arrays.items():
        _check_count(name, len(array), episode.length)
    return replace(
        episode,
        length=len(steps),
        cameras={
            name: replace(camera, read=partial(_frames, name, camera, episode.length, steps))
            for name, camera in episode.cameras.items()
        },
        arrays={name: array[rows] for name, array in episode.arrays.items()},
        columns=dict(episode.columns),
        metadata=dict(episode.metadata),
        fps=episode.fps and episode.fps / steps.step,
        timestamps=None if episode.timestamps is None else episode.timestamps[rows],
        tracks={
            name: {
                camera: [kept for one in segments if (kept := _segment(one, steps)) is not None]
                for camera, segments in cameras.items()
            }
            for name, cameras in episode.tracks.items()
        },
    )


def _check_count(name: str, found: int, length: int) -> None:
    """After striding, a count that is off by a little would look right."""
    if found != length:
        raise InputError(f"{name} has {found} steps, but its episode has {length}.")


def _frames(name: str, camera: Camera, length: int, steps: range) -> Iterator[np.ndarray | bytes]:
    found = 0
    for found, frame in enumerate(camera.read(), 1):
        if found - 1 in steps:
            yield frame
        elif found > steps.stop < length:
            return
    _check_count(name, found, length)


def _segment(segment: Segment, steps: range) -> Segment | None:
    kept = [step for step in range(segment.start, segment.start + len(segment)) if step in steps]
    if not kept:
        return None
    rows = np.subtract(kept, segment.start)
    xy, visible = segment.xy[rows], segment.visible[rows]
    # A query on a dropped frame moves along its track to the next frame that is kept.
    frames = np.searchsorted(rows, segment.queries[:, 0]).clip(0, len(xy) - 1)
    queries = np.column_stack([frames, xy[frames, np.arange(len(frames))]]).astype(np.float32)
    return Segment(xy, visible, steps.index(kept[0]), queries, segment.groups)
