"""Setting up warped demonstrations for a run, or saying why there can be none."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import atomic_file
from trackpolicy.common.terminal import some
from trackpolicy.datasets.drawing import stacked
from trackpolicy.datasets.images import encode_png
from trackpolicy.datasets.loading.training_data import TrainingData
from trackpolicy.datasets.spec.envelope import GRIPPER_NAME
from trackpolicy.datasets.spec.fields import ACTION
from trackpolicy.datasets.windows import WindowDataset
from trackpolicy.pipeline.data import plain_instruction
from trackpolicy.points.cameras import registered_frames
from trackpolicy.points.geometry import CannotWarp
from trackpolicy.points.geometry.contacts import Demonstration, find_contacts
from trackpolicy.points.geometry.control import Control, find_control
from trackpolicy.points.geometry.corrections import spliced
from trackpolicy.points.geometry.landmarks import Landmarks
from trackpolicy.points.geometry.pictures import draw_paths
from trackpolicy.points.geometry.routes import Routes, Warps
from trackpolicy.points.geometry.scene import Scene, fit_scene
from trackpolicy.points.geometry.tables import Commands, tabulate
from trackpolicy.points.geometry.warping import draw_warps

log = logging.getLogger(__name__)

_MOST_EPISODES = 200
_MARGINS_CM = np.array([[-20.0, -20, 0], [20, 20, 5]])  # about the demonstrations
_LEAST_GRIP = 0.3  # of its largest reading: the range of a gripper that hardly moved
_DRAWN = 6


@dataclass(frozen=True)
class Warping:
    """All that replay or a teacher needs to move the training episodes to new places."""

    scene: Scene
    steps: list[np.ndarray]  # of each episode, the recorded one for each of its demonstration's
    control: Control
    grips: list[tuple[str, int, float]]  # the input, the column and the range of each gripper
    routes: Routes
    landmarks: Landmarks

    @property
    def instructions(self) -> list[str]:
        return [demo.instruction for demo in self.scene.demos]

    @property
    def workspace(self) -> np.ndarray:
        """(2, 2 or 3), in the state's units."""
        box = self.routes.workspace.double().numpy()
        return box[:, : self.control.axes] * self.control.centimetre

    def draw(self, demos: np.ndarray, rng: np.random.Generator) -> Warps:
        tasks = np.unique(self.instructions, return_inverse=True)[1]
        return draw_warps(self.routes, self.landmarks, tasks, demos, rng)


def fit_warping(data: TrainingData) -> Warping | None:
    """None if the run does not warp its demonstrations, or cannot."""
    settings = data.settings.synthesis
    if not (settings.warp and data.spec.has_actions):
        return None
    try:
        warping = _fitted(data)
    except CannotWarp as reason:
        log.warning(
            f"The demonstrations cannot be warped to new places, since {reason}. They are "
            f"{'blended with each other' if settings.blend else 'used as they are'} to train a "
            "network instead, so the objects must lie about where they did."
        )
        return None
    marks = warping.landmarks.marks.numpy()
    for camera, fit in warping.scene.cameras.items():
        log.info(f"Camera {camera} is fitted to the hand's motion, within {fit.residual:.1f} px")
    names = np.array([name for points in data.spec.found_points.values() for name in points.names])
    for task in dict.fromkeys(warping.instructions):
        own = np.max(marks[np.equal(warping.instructions, task)], axis=0)
        moved, goal = (some(sorted({*names[each]})) or "no point" for each in own)
        log.info(
            f"Warping{f' for {task!r}' * bool(task)}: the object is {moved}; the goal is {goal}"
        )
    box = warping.workspace.round(3).tolist()
    log.info(f"Warped paths stay within data.synthesis.workspace={box}")
    return warping


def report_warps(warping: Warping, data: TrainingData, file: Path) -> None:
    windows, scene, rows = data.train[0], warping.scene, []
    first = windows.store.episode(windows.records[0])
    warps = warping.draw(np.zeros(_DRAWN, int), np.random.default_rng(0))
    for camera, fit in scene.cameras.items():
        frames = first.frames(camera, warping.steps[0][[0, int(warping.routes.contact[0])]])
        frames = registered_frames(frames, scene.viewpoints[camera])
        rows.append(draw_paths(frames, fit.camera, warping.routes, warps))
    with atomic_file(file) as draft:
        draft.write_bytes(encode_png(stacked(rows)))
    log.info("The hand's path in each camera, and some warped paths: %s", file)


def _fitted(data: TrainingData) -> Warping:
    spec, windows, found = data.spec, data.train[0], data.spec.found_points
    for is_so, reason in (
        (not found, "the policy reads no points"),
        (spec.fields.cameras, "the policy reads frames"),
        (spec.image_points.keys() - found.keys(), "some of its points come with the data"),
        (any(each.extent for each in found.values()), "its points have an extent"),
        (len(data.mix) > 1 or windows.withheld.any(), "some are of other stores, or lack actions"),
        (len(windows.records) > _MOST_EPISODES, f"there are over {_MOST_EPISODES} of them"),
    ):
        if is_so:
            raise CannotWarp(reason)
    windows = _without_unfinished(data)
    episodes, robot = [*map(windows.store.episode, windows.records)], spec.embodiments[0]
    keys = [key for key, shape in spec.fields.arrays.items() if len(shape) == 1]
    states = {key: [*windows.episode_arrays(key)] for key in keys}
    for key in (key for key, own in states.items() if len(own) < len(episodes)):
        raise CannotWarp(f"some of them lack {key!r}")
    names = {key: robot.schema.arrays[key].columns or () for key in states}
    actions = [*windows.episode_arrays(ACTION)]
    control = find_control(states, names, actions)._replace(stride=windows.stride)
    hands = [control.in_centimetres(each.astype(float)) for each in states[control.key]]
    tasks = [plain_instruction(e.instruction) * spec.uses_language for e in episodes]
    sets = {windows.stored_name(each.camera): str(each.track_set) for each in found.values()}
    steps = [np.arange(len(hand)) for hand in hands]

    def without_failures(demos: list[Demonstration]) -> list[Demonstration]:
        contacts = find_contacts(demos) if windows.marks else []
        for k, marks in windows.marks.items():
            demos[k], actions[k], steps[k] = spliced(
                demos[k], contacts[k], marks, actions[k], control
            )
        return demos

    grips = [
        (key, number, float(max(np.ptp(values), _LEAST_GRIP * abs(values).max(), 1e-6)))
        for key, own in states.items()
        for number, values in enumerate(np.vstack(own).T)
        if GRIPPER_NAME.search(f"{key} {''.join(names[key][number : number + 1])}")
    ]
    readings = [
        np.hstack([hand[:, :0], *(states[key][k][:, [n]] / span for key, n, span in grips)])
        for k, hand in enumerate(hands)
    ]
    scene = fit_scene(episodes, hands, readings, tasks, sets, without_failures)
    commands = Commands(control, actions, robot.velocities, robot.grippers)
    workspace = _workspace(data.settings.synthesis.workspace, hands, control)
    routes, landmarks = tabulate(scene.demos, scene.contacts, scene.pinholes, commands, workspace)
    return Warping(scene, steps, control, grips, routes, landmarks)


def _without_unfinished(data: TrainingData) -> WindowDataset:
    """A demonstration must show the task to its end."""
    windows = data.train[0]
    rollouts = (windows.store.episode(windows.records[number]) for number in windows.marks)
    failed = [each.id for each in rollouts if each.metadata.get("success") is False]
    if len(failed) == len(windows.records):
        raise CannotWarp("none of them ends in success")
    if failed:
        log.warning(f"Left out, as they fail even with their corrections: {some(failed)}")
        data.leave_out(failed)
    return data.train[0]


def _workspace(given: list[Any] | None, hands: list[np.ndarray], control: Control) -> np.ndarray:
    """(2, 3) in centimetres."""
    every, axes = np.vstack(hands), control.axes
    box = np.array([every.min(axis=0), every.max(axis=0)])
    if given is None:
        return box + _MARGINS_CM * (np.arange(3) < axes)
    used = box[:, :axes] * control.centimetre
    is_box = [isinstance(end, list) and [type(v) in (int, float) for v in end] for end in given]
    if is_box != [[True] * axes] * 2 or (np.clip(used, *given) != used).any():
        raise InputError(
            f"data.synthesis.workspace={given} must give the hand's lowest and highest position, "
            f"and take in the demonstrations, which span {used.round(4).tolist()}."
        )
    return np.pad(np.divide(given, control.centimetre), ((0, 0), (0, 3 - axes)))
