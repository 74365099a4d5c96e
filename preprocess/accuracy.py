"""TAP-Vid's metrics (Doersch et al., 2022) for any tracker against any known tracks."""

from collections.abc import Iterable

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.images import Size, resize_points
from trackpolicy.datasets.store import Episode
from trackpolicy.datasets.tracks import Tracks
from trackpolicy.preprocess.queries import Keypoints
from trackpolicy.preprocess.trackers.base import Tracker

_THRESHOLDS = (1, 2, 4, 8, 16)  # pixels, on frames stretched to the size below
_SCORED_SIZE = (256, 256)


def tracker_accuracy(
    tracker: Tracker, episodes: Iterable[Episode], camera: str, truth: Keypoints
) -> dict[str, float]:
    """The mean of `tapvid_metrics` over `episodes`, and how many of them had points to score.

    Each true point is queried in the first frame that shows it.
    """
    scores = []
    for episode in episodes:
        known = truth.tracks(episode, camera)
        scorable = known.visible.sum(axis=0) > 1
        if not scorable.any():
            continue
        known = Tracks(known.xy[:, scorable], known.visible[:, scorable])
        starts = known.visible.argmax(axis=0)
        queries = np.column_stack([starts, known.xy[starts, np.arange(len(starts))]])
        tracks = tracker.track(episode.clip(camera), queries.astype(np.float32))
        scores.append(tapvid_metrics(tracks, known, starts, episode.frame_size(camera)))
    if not scores:
        raise InputError(
            f"No episode shows a point of {truth.name!r} in two frames of camera {camera!r}. "
            "Choose another camera or other known points."
        )
    means = {name: float(np.mean([score[name] for score in scores])) for name in scores[0]}
    return {**means, "episodes": len(scores)}


def tapvid_metrics(
    tracks: Tracks, truth: Tracks, query_frames: np.ndarray, size: Size
) -> dict[str, float]:
    """Shares from 0 to 1 for one clip of frame `size`, over the frames after `query_frames` (N,).

    `position_accuracy` counts truly visible points that lie within a threshold, whatever the
    tracker says of their visibility. `average_jaccard` needs both to be right.
    """
    if tracks.xy.shape != truth.xy.shape:
        raise InputError(
            f"Tracks of shape {tracks.xy.shape} cannot be scored against {truth.xy.shape}. "
            "Track the true points, in their order, through the whole clip."
        )
    scored = np.arange(len(truth))[:, None] > query_frames
    claimed, visible = tracks.visible[scored], truth.visible[scored]
    if not visible.any():
        raise InputError("No true point is visible after its query frame. Choose a longer clip.")
    found, true = (resize_points(each.xy[scored], size, _SCORED_SIZE) for each in (tracks, truth))
    distance = np.linalg.norm(found - true, axis=-1)

    within, jaccard = {}, []
    for threshold in _THRESHOLDS:
        right = visible & (distance < threshold)
        within[f"within_{threshold}px"] = float(right.sum() / visible.sum())
        jaccard.append((right & claimed).sum() / (visible.sum() + (claimed & ~right).sum()))
    return {
        "position_accuracy": float(np.mean(list(within.values()))),
        "occlusion_accuracy": float(np.mean(claimed == visible)),
        "average_jaccard": float(np.mean(jaccard)),
        **within,
    }
