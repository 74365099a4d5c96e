"""Keeping every n-th step of an episode."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.sources.base import Camera, SourceEpisode
from trackpolicy.datasets.tracks import Segment


def strided(episode: SourceEpisode, stride: int) -> SourceEpisode:
    """Steps 0, `stride`, 2 x `stride`... of everything that has a time axis."""
    if stride == 1:
        return episode
    for name, array in episode.arrays.items():
        _check_count(name, len(array), episode.length)
    return replace(
        episode,
        length=len(range(0, episode.length, stride)),
        cameras={
            name: replace(camera, read=partial(_frames, name, camera, episode.length, stride))
            for name, camera in episode.cameras.items()
        },
        arrays={name: array[::stride] for name, array in episode.arrays.items()},
        fps=episode.fps and episode.fps / stride,
        timestamps=None if episode.timestamps is None else episode.timestamps[::stride],
        tracks={
            name: {
                camera: [kept for one in segments if (kept := _segment(one, stride)) is not None]
                for camera, segments in cameras.items()
            }
            for name, cameras in episode.tracks.items()
        },
    )


def _check_count(name: str, found: int, length: int) -> None:
    """After striding, a count that is off by a little would look right."""
    if found != length:
        raise InputError(f"{name} has {found} steps, but its episode has {length}.")


def _frames(name: str, camera: Camera, length: int, stride: int) -> Iterator[np.ndarray | bytes]:
    found = 0
    for found, frame in enumerate(camera.read(), 1):
        if (found - 1) % stride == 0:
            yield frame
    _check_count(name, found, length)


def _segment(segment: Segment, stride: int) -> Segment | None:
    offset = -segment.start % stride
    xy, visible = segment.xy[offset::stride], segment.visible[offset::stride]
    if not len(xy):
        return None
    # A query on a dropped frame moves along its track to the next frame that is kept.
    frames = np.ceil((segment.queries[:, 0] - offset) / stride).clip(0, len(xy) - 1).astype(int)
    queries = np.column_stack([frames, xy[frames, np.arange(len(frames))]]).astype(np.float32)
    return Segment(xy, visible, (segment.start + offset) // stride, queries, segment.groups)
