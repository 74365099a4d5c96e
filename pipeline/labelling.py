"""Giving a run's episodes without actions a state and actions, from the track of the hand."""

import logging
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.ndimage import minimum_filter1d

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import atomic_file
from trackpolicy.common.terminal import some
from trackpolicy.datasets.images import resize, resize_points, shrunk
from trackpolicy.datasets.loading.training_data import TrainingData
from trackpolicy.datasets.spec.fields import ACTION
from trackpolicy.datasets.store import Episode, EpisodeStore
from trackpolicy.datasets.windows.dataset import Labels, WindowDataset
from trackpolicy.pipeline.hand import Hand
from trackpolicy.points.cameras import STILL, View, is_fixed, moved
from trackpolicy.points.geometry import CannotWarp
from trackpolicy.points.geometry.scene import FittedCamera
from trackpolicy.policy.labelling.hand_tracker import HandTrack, HandTracker
from trackpolicy.policy.labelling.inverse_model import InverseModel, Motion

log = logging.getLogger(__name__)

LABELS = "labels.npz"  # in a run's folder

_PIXELS, _MOST_FRAMES = 160 * 160, 2000  # that a tracker learns from
_FOUND, _MOSTLY = 0.5, 0.7  # the hand needs this confidence in this share of a video's frames
_FEWEST_STEPS = 4


class _Unfit(Exception):
    """Why a video cannot be labelled."""


def label_videos(data: TrainingData, hand: Hand, seed: int) -> dict[str, Labels]:
    """By id. It names those that it leaves out, and raises CannotWarp if that is all of them."""
    store, labels, unfit = data.mix[0].store, {}, defaultdict(list)
    videos = [store.episode(store.index.records[name]) for name in data.splits[0].action_free]
    names = {camera: data.train[0].stored_name(camera) for camera in hand.cameras}
    shown = [c for c, name in names.items() if all(name in each.cameras for each in videos)]
    if not shown:
        raise CannotWarp(f"they do not all have one of the cameras {[*hand.cameras]}")
    log.info(f"Learning to track the hand, to label {len(videos):,} episodes without actions")
    torch.manual_seed(seed)
    labeller = _Labeller(data, hand, shown, np.random.default_rng(seed))
    for video in videos:
        try:
            labels[video.id] = labeller(video)
        except _Unfit as reason:
            unfit[str(reason)].append(video.id)
    for cause, ids in unfit.items():
        log.warning(f"{len(ids):,} episodes are left out, since {cause}: {some(ids)}")
    if not labels:
        raise CannotWarp(next(iter(unfit)))
    return labels


def save_labels(file: Path, windows: WindowDataset) -> None:
    """The arrays of all labelled episodes, end to end."""
    labels = [*windows.labels.values()]
    arrays: dict[str, Any] = {
        "episodes": [windows.records[number].id for number in windows.labels],
        "digests": [windows.records[number].digest for number in windows.labels],
        "lengths": [len(each.confidence) for each in labels],
        "confidence": np.hstack([each.confidence for each in labels]),
    }
    arrays |= {f"arrays/{k}": np.vstack([e.arrays[k] for e in labels]) for k in labels[0].arrays}
    with atomic_file(file) as draft, draft.open("wb") as stream:
        np.savez_compressed(stream, allow_pickle=False, **arrays)
    log.info(f"Labels: the state and the actions of {len(labels):,} episodes are in {file}")


def load_labels(file: Path, store: EpisodeStore) -> dict[str, Labels]:
    """The `store` must still hold the very videos that they describe."""
    with np.load(file) as saved:
        ids, bounds = saved["episodes"].tolist(), saved["lengths"].cumsum()[:-1]
        for name, digest in zip(ids, saved["digests"].tolist(), strict=True):
            if store.index.records[name].digest != digest:
                raise InputError(
                    f"{file.parent} was trained on another video by the name {name}. Restore that "
                    "video to resume, or give a new run_dir."
                )
        keys = [name.removeprefix("arrays/") for name in saved if name.startswith("arrays/")]
        arrays = {key: np.split(saved[f"arrays/{key}"], bounds) for key in keys}
        confidences = np.split(saved["confidence"], bounds)
    return {
        name: Labels({key: own[number] for key, own in arrays.items()}, confidences[number])
        for number, name in enumerate(ids)
    }


class _Labeller:
    def __init__(
        self, data: TrainingData, hand: Hand, cameras: list[str], rng: np.random.Generator
    ) -> None:
        spec, windows, self._control = data.spec, data.train[0], hand.control
        self._shapes = {
            key: shape
            for key, shape in spec.fields.arrays.items()
            if key in spec.inputs and key not in windows.points
        }
        self._reads_words, self._reach = spec.uses_language, spec.horizon * windows.stride
        sizes = [int(np.prod(shape)) for shape in self._shapes.values()]
        self._bounds, self._is_rest = np.cumsum(sizes)[:-1], np.ones(sum(sizes), bool)
        first = sum(sizes[: [*self._shapes].index(hand.control.key)])
        self._is_rest[first:][hand.control.hand] = False
        actions = [np.asarray(windows.episode_array(n, ACTION), float) for n in hand.numbers]
        centre, demos = spec.actions.rotations.centre(np.vstack(actions)), []
        for number, path, own in zip(hand.numbers, hand.paths, actions, strict=True):
            arrays = {key: windows.episode_array(number, key) for key in self._shapes}
            unwrapped = spec.embodiments[0].unwrap(arrays).values()
            state = np.hstack([each.reshape(len(path), -1) for each in unwrapped])
            own = spec.actions.rotations.nearest(own, centre)
            demos.append(Motion(path, state[:, self._is_rest], own))
        episodes = [windows.store.episode(windows.records[number]) for number in hand.numbers]
        self._followers = [
            _Follower(windows.stored_name(name), hand.cameras[name], episodes, demos)
            for name in cameras
        ]
        read = [np.mean([f.track(e).values[:, 1:] for f in self._followers], 0) for e in episodes]
        pinholes = [hand.cameras[name].camera for name in cameras]
        self._model = InverseModel(pinholes, hand.control, demos, read, rng)

    def __call__(self, video: Episode) -> Labels:
        if self._reads_words and not video.instruction:
            raise _Unfit("the policy reads instructions, and they have none")
        if len(video) < _FEWEST_STEPS:
            raise _Unfit(f"they have under {_FEWEST_STEPS} frames")
        for each in self._followers:
            each.require_view(video)
        tracks = [each.track(video) for each in self._followers]
        xy, read, confidence = map(np.array, zip(*tracks, strict=True))
        if ((confidence := confidence.min(axis=0)) > _FOUND).mean() < _MOSTLY:
            raise _Unfit("the hand is too seldom found in them")
        motion, control = (
            self._model.label(xy, read[..., 0], read[..., 1:].mean(axis=0)),
            self._control,
        )
        state = np.zeros((len(video), len(self._is_rest)), np.float32)
        state[:, self._is_rest] = motion.rest
        state[:, ~self._is_rest] = motion.hand[:, : control.axes] * control.centimetre
        arrays = dict(zip(self._shapes, np.split(state, self._bounds, axis=1), strict=True))
        # A window is as sure as the least sure of the steps about it.
        sure = minimum_filter1d(confidence * (confidence > _FOUND), self._reach + 1)
        return Labels(arrays | {ACTION: motion.actions.astype(np.float32)}, sure)


class _Follower:
    """Tracks the hand in one camera, in the stored pixels of its usual viewpoint.

    A track's values are the hand's distance, and then the rest of the state.
    """

    def __init__(
        self, name: str, fitted: FittedCamera, episodes: list[Episode], demos: list[Motion]
    ) -> None:
        self._name, self._fitted, self._stored = name, fitted, episodes[0].frame_size(name)
        self._size = shrunk(self._stored, _PIXELS)
        self._firsts = [resize(each.frames(name, [0])[0], self._size) for each in episodes]
        stride, rows = sum(map(len, episodes)) // _MOST_FRAMES + 1, []
        for episode, demo in zip(episodes, demos, strict=True):
            xy = moved(fitted.camera.project(demo.hand), np.linalg.inv(self._motion(episode)))
            xy = resize_points(xy, self._stored, self._size)
            distance = np.linalg.norm(demo.hand - fitted.camera.position, axis=1)
            values = np.column_stack([distance, demo.rest])
            rows.append((self._frames(episode, stride), xy[::stride], values[::stride]))
        self._tracker = HandTracker(*map(np.concatenate, zip(*rows, strict=True)))

    def require_view(self, video: Episode) -> None:
        frame, viewpoint = video.frames(self._name, [0])[0], self._fitted.viewpoint
        if viewpoint and (match := viewpoint.view.match(View.of(frame))):
            is_same = match.distance <= viewpoint.spread + STILL
        else:
            is_same = any(is_fixed([each, resize(frame, self._size)]) for each in self._firsts)
        if not is_same:
            raise _Unfit(f"their camera does not stand where {self._name!r} did")

    def track(self, episode: Episode) -> HandTrack:
        """Where the hand is not found, the frames before and after stand in."""
        xy, values, confidence = self._tracker.track(self._frames(episode, 1))
        steps, rows = np.arange(len(xy)), np.hstack([xy, values])
        if (found := confidence > _FOUND).any():
            rows = np.column_stack([np.interp(steps, steps[found], v[found]) for v in rows.T])
        xy = moved(resize_points(rows[:, :2], self._size, self._stored), self._motion(episode))
        return HandTrack(xy, rows[:, 2:], confidence)

    def _frames(self, episode: Episode, stride: int) -> np.ndarray:
        frames = episode.stream(self._name, [*range(0, len(episode), stride)])
        return np.stack([resize(frame, self._size) for frame in frames])

    def _motion(self, episode: Episode) -> np.ndarray:
        return self._fitted.registration(episode.frames(self._name, [0])[0])
