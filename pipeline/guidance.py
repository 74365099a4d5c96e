"""Whether a track predictor works, on its own data or on the robot that it is to guide."""

import copy
import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import atomic_file
from trackpolicy.datasets.drawing import PALETTE, draw_text, draw_tracks
from trackpolicy.datasets.images import encode_png
from trackpolicy.datasets.loading.batches import Batches
from trackpolicy.datasets.loading.training_data import TrainingData
from trackpolicy.datasets.spec.batch import Batch
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.windows.future_tracks import FutureTracks
from trackpolicy.pipeline.data import tracker_sets
from trackpolicy.policy.networks import Network

log = logging.getLogger(__name__)

_WINDOWS, _OVERLAYS = 128, 4
_TRUE, _PREDICTED = PALETTE[1], PALETTE[0]
_USELESS = "The track predictor is no better than standing still here, so it cannot guide a policy."
_REMEDY = "Train it for longer, or on video of this scene"


def require_guide(predictor: Any, data: TrainingData, wanted: str | None, file: Path) -> None:
    """Refuse a predictor that would mislead a policy on the first store, or else draw it in `file`.

    It is measured by the track set `wanted`, or else by the first that a tracker made.
    """
    own, new = predictor.spec.fps, data.spec.fps
    if own and new and not math.isclose(own, new, rel_tol=0.05):
        raise InputError(
            f"The track predictor learned at {own:g} steps a second, but this data has {new:g}, so "
            "its motions are of the wrong length. Give both runs one rate with data.fps."
        )
    batch = _batch(predictor, data, _track_set(data.mix[0].store, wanted))
    if not _beats_standing_still(predictor, data, batch):
        raise InputError(f"{_USELESS} {_REMEDY}, or do without it with policy.tracks=auxiliary.")
    _draw(predictor, batch, file)


def judge_predictor(predictor: Any, data: TrainingData, track_set: str | None, file: Path) -> None:
    """Say how one that has just been trained does on its own data, and draw it in `file`."""
    batch = _batch(predictor, data, track_set)
    if not _beats_standing_still(predictor, data, batch):
        log.warning(f"{_USELESS} {_REMEDY}.")
    _draw(predictor, batch, file)


def track_overlays(network: Network, batch: Batch) -> dict[str, np.ndarray]:
    """For each camera, a row of frames with the tracked and the predicted futures."""
    pictures = {}
    for camera, future in network.predict_tracks(batch).items():
        tracks = batch.tracks[camera]
        xy, visible = tracks.xy[:_OVERLAYS], tracks.visible[:_OVERLAYS]
        predicted = torch.cat([xy[:, :1], future[:_OVERLAYS]], dim=1)
        both = torch.cat([xy, predicted], dim=2).cpu().numpy()
        shown = torch.cat([visible, visible[:, :1].expand_as(visible)], dim=2).cpu().numpy()
        colors = np.repeat([_TRUE, _PREDICTED], xy.shape[2], axis=0)
        frames = batch.obs[camera][:_OVERLAYS, -1].cpu().numpy()
        tiles = [
            draw_tracks(*each, colors, now=0) for each in zip(frames, both, shown, strict=True)
        ]
        pictures[camera] = picture = np.hstack(tiles)
        draw_text(picture, "tracked", (6, 14), _TRUE)
        draw_text(picture, "predicted", (6, 30), _PREDICTED)
    return pictures


def _track_set(store: EpisodeStore, wanted: str | None) -> str:
    made = tracker_sets(store)
    known = sorted({name for schema in store.index.schemas for name in schema.known_tracks})
    if wanted and wanted in (*made, *known):
        return wanted
    if made and not wanted:
        return made[0]
    named = f" named {wanted!r}" if wanted else ""
    others = f", or give one of {[*made, *known]} as tracks.name" if made or known else ""
    raise InputError(
        f"The store has no tracks{named} to measure the track predictor by. Add them with "
        f"`trackpolicy preprocess store={store.path} tracker=klt`{others}."
    )


def _batch(predictor: Any, data: TrainingData, track_set: str | None) -> Batch:
    windows = copy.copy(data.val[0] if len(data.val[0]) else data.train[0])
    windows.tracks = FutureTracks(name=track_set, horizon=predictor.spec.track_horizon)
    batch = Batches(data.spec, [windows], [1.0], _WINDOWS, seed=0, training=False)[0]
    return batch.to(next(predictor.parameters()).device)


@torch.no_grad()
def _beats_standing_still(predictor: Any, data: TrainingData, batch: Batch) -> bool:
    errors = predictor.errors(batch)
    error, still = float(errors["track_error_px"]), float(errors["standstill_error_px"])
    episodes = "held-out" if len(data.val[0]) else "training"
    log.info(
        f"Predicted tracks are off by {error:.2f} px on {episodes} episodes; standing "
        f"still gives {still:.2f} px"
    )
    return error < still


@torch.no_grad()
def _draw(predictor: Any, batch: Batch, file: Path) -> None:
    rows = list(track_overlays(predictor, batch).values())
    width = max(row.shape[1] for row in rows)
    picture = np.vstack([np.pad(r, ((0, 0), (0, width - r.shape[1]), (0, 0))) for r in rows])
    with atomic_file(file) as draft:
        draft.write_bytes(encode_png(picture))
    log.info("Its predictions: %s", file)
