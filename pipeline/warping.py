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
from trackpolicy.datasets.windows import WindowDataset
from trackpolicy.pipeline.data import plain_instruction
from trackpolicy.pipeline.demonstrations import Origin, Recorded
from trackpolicy.pipeline.points import Owners
from trackpolicy.points.cameras import registered_frames
from trackpolicy.points.geometry import CannotWarp
from trackpolicy.points.geometry.arm import REACHED_CM
from trackpolicy.points.geometry.contacts import by_task
from trackpolicy.points.geometry.control import Control
from trackpolicy.points.geometry.landmarks import Landmarks
from trackpolicy.points.geometry.pictures import draw_paths
from trackpolicy.points.geometry.robot import Robot
from trackpolicy.points.geometry.routes import Routes, Warps
from trackpolicy.points.geometry.scene import Scene, fit_scene
from trackpolicy.points.geometry.tables import tabulate
from trackpolicy.points.geometry.warping import draw_warps

log = logging.getLogger(__name__)

_MOST_EPISODES = 200
_MARGINS_CM = np.array([[-20.0, -20, 0], [20, 20, 5]])  # about the demonstrations
_DRAWN, _TRIED = 6, 200  # warps


@dataclass(frozen=True)
class Warping:
    """All that replay or a teacher needs to move the training episodes to new places."""

    scene: Scene
    origins: list[Origin]  # of the scene's demonstrations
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
        tasks = np.zeros(len(self.origins), int)
        for number, own in enumerate(by_task(self.scene.demos)):
            tasks[own] = number
        return draw_warps(self.routes, self.landmarks, tasks, demos, rng)


def fit_warping(data: TrainingData, robot: Robot, owners: Owners, replays: bool) -> Warping | None:
    """None if the run does not warp its demonstrations, or cannot."""
    settings = data.settings.synthesis
    if not (settings.warp and data.spec.has_actions):
        return None
    try:
        warping = _fitted(data, robot, owners, replays)
    except CannotWarp as reason:
        log.warning(
            f"The demonstrations cannot be warped to new places, since {reason}. They are "
            f"{'blended with each other' if settings.blend else 'used as they are'} to train a "
            "network instead, so the objects must lie about where they did."
        )
        return None
    _describe(warping, data)
    return warping


def _describe(warping: Warping, data: TrainingData) -> None:
    marks, routes, demos = warping.landmarks, warping.routes, warping.scene.demos
    for camera, fit in warping.scene.cameras.items():
        log.info(f"Camera {camera} is fitted to the hand's motion, within {fit.residual:.1f} px")
    names = np.array([name for points in data.spec.found_points.values() for name in points.names])
    for own in by_task(demos):
        (text, stage), sides = demos[own[0]].task, int(marks.symmetry[own[0]])
        task = f" stage {stage + 1}" * bool(routes.stages[own[0]] > 1) + f" for {text!r}" * bool(
            text
        )
        of_object, of_goal = marks.marks[own].any(0).numpy()
        moved, goal = _anchor("object", names[of_object]), _anchor("goal", names[of_goal])
        turns = f"; the hand turns with it, alike every {360 // sides} degrees" if sides else ""
        log.info(f"Warping{task}: {moved}{turns}; {goal}")
    box = warping.workspace.round(3).tolist()
    log.info(f"Warped paths stay within data.synthesis.workspace={box}")
    if arm := warping.control.arm:
        warps = warping.draw(np.arange(_TRIED) % len(demos), np.random.default_rng(0))
        beyond = int((routes.shortfalls(arm, warps) >= REACHED_CM).sum())
        log.info(f"Of {_TRIED} warped paths, {beyond} are beyond the arm's reach, and so left out")


def _anchor(role: str, names: np.ndarray) -> str:
    return f"the {role} is {some(sorted({*names}))}" if len(names) else f"no point marks the {role}"


def report_warps(warping: Warping, data: TrainingData, file: Path) -> None:
    windows, scene, rows = data.train[0], warping.scene, []
    first = windows.store.episode(windows.records[warping.origins[0].episode])
    warps = warping.draw(np.zeros(_DRAWN, int), np.random.default_rng(0))
    for camera, fit in scene.cameras.items():
        steps = warping.origins[0].steps[[0, int(warping.routes.contact[0])]]
        frames = first.frames(camera, steps)
        frames = registered_frames(frames, scene.viewpoints[camera])
        rows.append(draw_paths(frames, fit.camera, warping.routes, warps))
    with atomic_file(file) as draft:
        draft.write_bytes(encode_png(stacked(rows)))
    log.info("The hand's path in each camera, and some warped paths: %s", file)


def _fitted(data: TrainingData, robot: Robot, owners: Owners, replays: bool) -> Warping:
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
    episodes, recorded = (
        [*map(windows.store.episode, windows.records)],
        Recorded(spec, windows, robot, owners),
    )
    tasks = [plain_instruction(e.instruction) * spec.uses_language for e in episodes]
    sets = {windows.stored_name(each.camera): str(each.track_set) for each in found.values()}
    scene = fit_scene(
        episodes, recorded.hands, recorded.axes, recorded.readings, tasks, sets, recorded.edit
    )
    if not replays and any(demo.stage for demo in scene.demos):
        raise CannotWarp("they have several stages, which only replay follows")
    commands = recorded.turning_commands(scene) if replays else recorded.commands
    workspace = _workspace(data.settings.synthesis.workspace, recorded.hands, commands.control)
    tables = tabulate(scene.demos, scene.contacts, scene.pinholes, commands, workspace)
    return Warping(scene, recorded.origins, commands.control, recorded.grips, *tables)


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
