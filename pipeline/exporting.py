"""Writing a run's policy, with what its limits and checks must know of the demonstrations."""

import math
from pathlib import Path

import numpy as np

from trackpolicy.datasets.loading.training_data import TrainingData
from trackpolicy.datasets.spec.data_spec import DataSpec, Embodiment
from trackpolicy.datasets.windows import WindowDataset
from trackpolicy.evaluation.recorded import ResampledEpisode
from trackpolicy.pipeline.teacher import Teacher
from trackpolicy.pipeline.widening import widened_envelope
from trackpolicy.points.cameras import Viewpoint, find_viewpoint
from trackpolicy.policy.deploy.export import Export, write_export
from trackpolicy.policy.deploy.observation_checks import ObservationChecks

_CHECKED_EPISODES, _CHECKED_STEPS = 16, 300  # whose frames are decoded
_EPISODES_WITH_POINTS = 200
_COMMON = 0.8  # a quantile of the episodes, so that one with a dead camera excuses no other


def export_policy(
    folder: Path, export: Export, data: TrainingData, teacher: Teacher | None
) -> None:
    spec, rotations = data.spec, data.spec.actions.rotations
    if spec.has_actions:
        export = export._replace(
            envelopes=[
                each.envelope(rotations.within(len(each.names)), robot) if each else None
                for each, robot in zip(data.surveys, spec.embodiments, strict=True)
            ],
            usual=[_usual(spec, *pair) for pair in zip(spec.embodiments, data.train, strict=True)],
            viewpoints=[_viewpoints(spec, windows) for windows in data.train],
        )
    if teacher and (envelope := export.envelopes[0]):
        margin = export.acting["limits"]["margin"] or 0
        export = export._replace(envelopes=[widened_envelope(envelope, teacher, margin)])
    write_export(folder, export)


def _viewpoints(spec: DataSpec, windows: WindowDataset) -> dict[str, Viewpoint]:
    episodes = [*map(windows.store.episode, windows.records[:: len(windows.records) // 200 + 1])]
    cameras = {*spec.fields.cameras, *(each.camera for each in spec.found_points.values())}
    found = {each: find_viewpoint(episodes, windows.stored_name(each)) for each in sorted(cameras)}
    return {camera: viewpoint for camera, viewpoint in found.items() if viewpoint}


def _usual(spec: DataSpec, robot: Embodiment, windows: WindowDataset) -> dict[str, int]:
    """For how many steps the demonstrations themselves met the condition of each check."""
    episodes = [windows.store.episode(record) for record in windows.records]
    cameras = [each.camera for each in spec.found_points.values()]
    checks = []
    for episode in episodes[:: math.ceil(len(episodes) / _CHECKED_EPISODES)]:
        recorded = ResampledEpisode(episode, windows.aliases, windows.stride)
        keys = [key for key in dict.fromkeys([*cameras, *spec.inputs]) if recorded.has(key)]
        checks.append(ObservationChecks(robot, spec.fps, {}))
        for step in recorded.observations(keys, min(len(recorded), _CHECKED_STEPS)) if keys else ():
            checks[-1](robot.unwrap(step))
    usual, checks = _longest(checks, _COMMON), []
    found = [points for points, _ in windows.points.values() if points.names]
    sets = {windows.stored_name(points.camera): points.track_set for points in found}
    for episode in episodes[:: math.ceil(len(episodes) / _EPISODES_WITH_POINTS)]:
        visible = [
            episode.tracks(c, name).visible for c, name in sets.items() if c in episode.cameras
        ]
        checks.append(ObservationChecks(robot, spec.fps, {}))
        for each in np.hstack(visible)[:: windows.stride] if visible else ():
            checks[-1].points(each[None])
    return usual | _longest(checks, 1)


def _longest(checks: list[ObservationChecks], quantile: float) -> dict[str, int]:
    conditions = sorted({condition for one in checks for condition in one.longest})
    steps = {name: [one.longest.get(name, 0) for one in checks] for name in conditions}
    return {name: int(np.quantile(own, quantile, method="higher")) for name, own in steps.items()}
