"""A track set that came with the source, such as a projected gripper, read like an array.

Unlike a tracker's, its points follow from each step alone, so they may be labels or inputs.
"""

from collections.abc import Iterable

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.images import Size, resize_points
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.windows import WindowDataset


def count_points(stores: Iterable[tuple[EpisodeStore, str]], name: str) -> int:
    """Of the first episode that has the set, among stores paired with their camera's name."""
    for store, camera in stores:
        for record in store.records:
            part = store.part(record.part)
            known = name in part.schema.known_tracks
            reader = part.tracks(name).camera(record.start, camera) if known else None
            if reader and (rows := reader.rows(record.start)):
                return rows[0].points
    raise InputError(f"No episode has {name!r} on the camera that data.image_points gives it.")


def frame_statistics(size: Size) -> dict[str, list[float]]:
    """Those of points spread evenly over a frame."""
    last = np.array(size[::-1]) - 1.0
    shares = {"min": 0, "q01": 0.01, "mean": 0.5, "median": 0.5, "q99": 0.99, "max": 1}
    return {name: (last * share).tolist() for name, share in (shares | {"std": 12**-0.5}).items()}


def read_points(
    windows: WindowDataset, indices: np.ndarray, name: str, camera: str, size: Size
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For the observed steps of B windows, in the pixels of a frame of `size` and clipped to it:

    positions (B, T, N, 2), their visibility (B, T, N), and which windows have the set (B,).
    """
    numbers, steps = windows.locate(indices)
    count, camera = windows.fields.arrays[name][0], windows.stored_name(camera)
    xy = np.zeros((len(indices), windows.n_obs_steps, count, 2), np.float32)
    visible, present = np.zeros(xy.shape[:-1], bool), np.zeros(len(indices), bool)
    for window, record in enumerate(windows.records[number] for number in numbers):
        part = windows.store.part(record.part)
        reader = part.tracks(name).camera(record.start, camera)
        if not (reader and (rows := reader.rows(record.start))):
            continue
        if [(row.start, row.length, row.points) for row in rows] != [(0, record.length, count)]:
            raise InputError(
                f"In episode {record.id}, {name!r} is not {count} points from the first step to "
                "the last. Exclude the episode, or use a set whose points never change."
            )
        observed = steps[window, 1 : 1 + windows.n_obs_steps].clip(0, record.length - 1)
        span = reader.span(rows[0], observed[0], observed[-1] + 1)
        observed -= observed[0]
        xy[window] = resize_points(span.xy[observed], part.schema.cameras[camera].size, size)
        visible[window], present[window] = span.visible[observed], True
    return np.nan_to_num(xy).clip(0, np.array(size[::-1], np.float32) - 1), visible, present
