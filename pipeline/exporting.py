"""Writing a run's policy, with what its limits and checks must know of the demonstrations."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np

from trackpolicy.datasets.loading.training_data import TrainingData
from trackpolicy.datasets.spec.data_spec import DataSpec, Embodiment
from trackpolicy.datasets.windows import WindowDataset
from trackpolicy.evaluation.recorded import ResampledEpisode
from trackpolicy.pipeline.warping import Warping
from trackpolicy.pipeline.widening import widened_envelope
from trackpolicy.points.cameras import Viewpoint, find_viewpoint, registered_frames
from trackpolicy.points.geometry.hand_views import HandViews, hand_patches
from trackpolicy.policy.deploy.export import Export, write_export
from trackpolicy.policy.deploy.observation_checks import ObservationChecks
from trackpolicy.policy.deploy.usual import Palette, Usual

T = TypeVar("T")

_CHECKED_EPISODES, _CHECKED_STEPS = 16, 300  # whose frames are decoded
_EPISODES_WITH_POINTS = 200
_MOST_INSTRUCTIONS = 200  # a policy with more is meant to follow new ones
_VIEWED_CM = 3.0  # of the hand's path, between two views of it
_COMMON = 0.8  # a quantile of the episodes, so that one with a dead camera excuses no other


def export_policy(
    folder: Path, export: Export, data: TrainingData, warping: Warping | None
) -> None:
    spec, rotations = data.spec, data.spec.actions.rotations
    if spec.has_actions:
        export = export._replace(
            envelopes=[
                each.envelope(rotations.within(len(each.names)), robot) if each else None
                for each, robot in zip(data.surveys, spec.embodiments, strict=True)
            ],
            usual=[_usual(spec, *pair) for pair in zip(spec.embodiments, data.train, strict=True)],
            viewpoints=[_viewpoints(spec, windows, warping) for windows in data.train],
        )
    if warping and (envelope := export.envelopes[0]):
        margin = export.acting["limits"]["margin"] or 0
        export = export._replace(envelopes=[widened_envelope(envelope, warping, margin)])
    write_export(
        folder, export._replace(hand_views=_hand_views(data, warping) if warping else None)
    )


def _hand_views(data: TrainingData, warping: Warping) -> dict[str, HandViews]:
    """On the way to the object, while the hand is empty."""
    windows, scene, views = data.train[0], warping.scene, {}
    rows = zip(warping.origins, scene.demos, warping.routes.contact.tolist(), strict=True)
    every = [
        (windows.records[origin.episode], demo, contact)
        for origin, demo, contact in rows
        if origin.episode not in windows.marks and not demo.stage
    ]
    for points in data.spec.found_points.values() if every else ():
        camera, hands, patches = windows.stored_name(points.camera), [], []
        pinhole = scene.cameras[camera].camera
        for record, demo, contact in _few(every, _CHECKED_EPISODES):
            steps = np.unique(demo.travel[: contact + 1] // _VIEWED_CM, return_index=True)[1]
            frames = windows.store.episode(record).frames(camera, steps)
            frames = registered_frames(frames, scene.viewpoints[camera])
            hands.append(demo.hand[steps])
            patches.append(hand_patches(pinhole, hands[-1], frames))
        views[points.camera] = HandViews(
            warping.control, pinhole, np.concatenate(hands), np.concatenate(patches)
        )
    return views


def _viewpoints(
    spec: DataSpec, windows: WindowDataset, warping: Warping | None
) -> dict[str, Viewpoint]:
    episodes = [*map(windows.store.episode, windows.records[:: len(windows.records) // 200 + 1])]
    find = warping.scene.viewpoints.get if warping else partial(find_viewpoint, episodes)
    found = {each: find(windows.stored_name(each)) for each in _cameras(spec)}
    return {camera: viewpoint for camera, viewpoint in found.items() if viewpoint}


def _usual(spec: DataSpec, robot: Embodiment, windows: WindowDataset) -> Usual:
    episodes, palettes = [*map(windows.store.episode, windows.records)], {}
    for camera in _cameras(spec):
        name = windows.stored_name(camera)
        if own := [each for each in episodes if name in each.cameras]:
            clips = (e.stream(name, _few(range(len(e)), 4)) for e in _few(own, _CHECKED_EPISODES))
            palettes[camera] = Palette.of(chain.from_iterable(clips))
    texts = sorted({each.instruction or "" for each in episodes}) if spec.uses_language else []
    texts = texts if len(texts) <= _MOST_INSTRUCTIONS else []
    return Usual(_conditions(spec, robot, windows), palettes, sum(map(len, episodes)), texts)


def _cameras(spec: DataSpec) -> list[str]:
    return sorted({*spec.fields.cameras, *(each.camera for each in spec.found_points.values())})


def _few(items: Sequence[T], most: int) -> list[T]:
    return [*items[:: math.ceil(len(items) / most)]]


def _conditions(spec: DataSpec, robot: Embodiment, windows: WindowDataset) -> dict[str, int]:
    """For how many steps the demonstrations themselves met the condition of each check."""
    episodes = [windows.store.episode(record) for record in windows.records]
    cameras = [each.camera for each in spec.found_points.values()]
    checks = []
    for episode in _few(episodes, _CHECKED_EPISODES):
        recorded = ResampledEpisode(episode, windows.aliases, windows.stride)
        keys = [key for key in dict.fromkeys([*cameras, *spec.inputs]) if recorded.has(key)]
        checks.append(ObservationChecks(robot, spec.fps))
        for step in recorded.observations(keys, min(len(recorded), _CHECKED_STEPS)) if keys else ():
            checks[-1](robot.unwrap(step))
    usual, checks = _longest(checks, _COMMON), []
    found = [points for points, _ in windows.points.values() if points.names]
    sets = {windows.stored_name(points.camera): points.track_set for points in found}
    for episode in _few(episodes, _EPISODES_WITH_POINTS):
        visible = [
            episode.tracks(c, name).visible for c, name in sets.items() if c in episode.cameras
        ]
        checks.append(ObservationChecks(robot, spec.fps))
        for each in np.hstack(visible)[:: windows.stride] if visible else ():
            checks[-1].points(each[None])
    return usual | _longest(checks, 1)


def _longest(checks: list[ObservationChecks], quantile: float) -> dict[str, int]:
    conditions = sorted({condition for one in checks for condition in one.longest})
    steps = {name: [one.longest.get(name, 0) for one in checks] for name in conditions}
    return {name: int(np.quantile(own, quantile, method="higher")) for name, own in steps.items()}
