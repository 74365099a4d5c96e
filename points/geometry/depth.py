"""A camera's depth maps, read at its points. They tell the height that one picture cannot."""

from collections.abc import Sequence

import numpy as np
import torch

from trackpolicy.datasets.recording import Recording
from trackpolicy.datasets.spec.schema import CameraSchema
from trackpolicy.points.geometry.landmarks import Landmarks
from trackpolicy.points.geometry.pinhole import Pinhole
from trackpolicy.points.points import Points

_AGREES_CM = 2.0  # by which a map may differ from where the hand met the points
_AROUND = np.mgrid[-1:2, -1:2].reshape(2, -1)


def depths_at(depth: np.ndarray, xy: np.ndarray, camera: CameraSchema) -> np.ndarray:
    """(N,) in the map's own units, or 0 where it has a hole.

    The map (H, W) or (H, W, 1) covers the source's frame, and `xy` (N, 2) are stored pixels.
    """
    corner = np.array(camera.source_size[::-1])
    first, last = camera.transform.points(np.array([[0, 0], corner]) - 0.5, camera.source_size)
    x, y = ((xy - first) / (last - first) * depth.shape[1::-1]).astype(int).T[..., None]
    rows, columns = (y + _AROUND[0]).clip(0, len(depth) - 1), x + _AROUND[1]
    near = depth[rows, columns.clip(0, depth.shape[1] - 1)].reshape(len(x), -1).astype(np.float32)
    valid = np.ma.masked_less_equal(np.ma.masked_invalid(near), 0)
    return np.ma.median(valid, axis=1).filled(0)


def with_depth(
    landmarks: Landmarks,
    episodes: Sequence[Recording],
    steps: Sequence[np.ndarray],
    found: Sequence[Points],
    key: str,
    camera: CameraSchema,
    pinhole: Pinhole,
) -> Landmarks | None:
    """For one camera, with each episode's points (T, N). None unless the array `key` fits them.

    `steps` are the recorded ones that each demonstration is made of.
    """
    resting, depths = landmarks.resting.numpy(), []
    for episode, recorded, points, own in zip(episodes, steps, found, resting, strict=True):
        maps, firsts = episode.array(key), recorded[own[: len(recorded)].argmax(axis=0)]
        readings = [depths_at(maps[step], points.xy[step], camera) for step in firsts]
        depths.append(np.diagonal(readings) * own.any(axis=0))
    measured = np.ma.masked_equal(np.array(depths) * landmarks.marks.numpy().any(axis=1), 0)
    if not measured.count():
        return None
    ahead = (landmarks.rest.numpy() - pinhole.position) @ pinhole.rotation[2]
    unit = float(np.ma.median(measured / ahead))
    gaps = measured / unit - ahead
    if np.ma.median(abs(gaps - np.ma.median(gaps, axis=0)), axis=0).max() > _AGREES_CM:
        return None
    return landmarks._replace(
        depths=torch.tensor(measured.filled(0), dtype=torch.float32),
        slopes=landmarks.slopes + torch.tensor(unit * pinhole.rotation[2], dtype=torch.float32),
    )
