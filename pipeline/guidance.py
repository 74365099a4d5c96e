"""Whether a track predictor works, on its own data or on the robot that it is to guide."""

import copy
import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trackpolicy.common.files import atomic_file
from trackpolicy.datasets.images import encode_png
from trackpolicy.datasets.loading.batches import Batches
from trackpolicy.datasets.loading.future_tracks import FutureTracks
from trackpolicy.datasets.loading.training_data import TrainingData
from trackpolicy.datasets.spec.batch import TrackTargets
from trackpolicy.pipeline.monitor import track_overlays

log = logging.getLogger(__name__)

_WINDOWS = 128
_GRID = 8  # points a side that are drawn where there are no tracks


@torch.no_grad()
def judge_predictor(predictor: Any, data: TrainingData, track_set: str | None, file: Path) -> None:
    """Say how it does on the first store against `track_set`, and draw its predictions."""
    own, new = predictor.spec.fps, data.spec.fps
    if own and new and not math.isclose(own, new, rel_tol=0.05):
        log.warning(
            f"The track predictor learned at {own:g} steps a second, but this data has {new:g}, so "
            "its motions are of the wrong length. Give both runs one rate with data.fps."
        )
    windows = copy.copy(data.val[0] if len(data.val[0]) else data.train[0])
    windows.tracks = FutureTracks(name=track_set, horizon=predictor.spec.track_horizon)
    batch = Batches(data.spec, [windows], [1.0], _WINDOWS, seed=0, training=False)[0]
    batch = batch.to(next(predictor.parameters()).device)
    if track_set:
        errors = predictor.errors(batch)
        error, still = float(errors["track_error_px"]), float(errors["standstill_error_px"])
        episodes = "held-out" if len(data.val[0]) else "training"
        log.info(
            f"Predicted tracks are off by {error:.2f} px on {episodes} episodes; standing "
            f"still gives {still:.2f} px"
        )
        if error >= still:
            log.warning(
                "The track predictor is no better than standing still here, so it cannot guide a "
                "policy. Train it for longer, or on video of this scene."
            )
    else:
        log.warning("The store has no tracks to measure the track predictor by. Add tracker=klt.")
        batch.tracks = {
            key: _grid(batch.obs[key], predictor.spec.track_horizon) for key in batch.tracks
        }
    rows = list(track_overlays(predictor, batch).values())
    width = max(row.shape[1] for row in rows)
    picture = np.vstack([np.pad(r, ((0, 0), (0, width - r.shape[1]), (0, 0))) for r in rows])
    with atomic_file(file) as draft:
        draft.write_bytes(encode_png(picture))
    log.info("Its predictions: %s", file)


def _grid(clips: torch.Tensor, horizon: int) -> TrackTargets:
    """Points that stand still, on frames (B, T, H, W, 3)."""
    axes = [(torch.arange(_GRID) + 0.5) * side / _GRID for side in (clips.shape[3], clips.shape[2])]
    xy = torch.cartesian_prod(*axes).to(clips.device).expand(len(clips), 1 + horizon, -1, -1)
    visible = torch.ones_like(xy[..., 0], dtype=torch.bool)
    return TrackTargets(xy, visible, visible)
