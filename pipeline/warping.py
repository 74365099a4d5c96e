"""Setting up warped demonstrations for a run, or saying why there can be none."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import atomic_file
from trackpolicy.common.terminal import some
from trackpolicy.datasets.drawing import stacked
from trackpolicy.datasets.images import encode_png
from trackpolicy.datasets.loading.training_data import TrainingData
from trackpolicy.datasets.spec.fields import ACTION
from trackpolicy.pipeline.teacher import Teacher
from trackpolicy.points.cameras import find_viewpoint, registered_frames
from trackpolicy.points.geometry.control import Control, find_control
from trackpolicy.points.geometry.pictures import draw_paths
from trackpolicy.points.geometry.scene import Scene, fit_scene
from trackpolicy.points.geometry.warping import Paths

log = logging.getLogger(__name__)

_MOST_EPISODES = 200
_ENOUGH_TO_BLEND = 6  # demonstrations, whose goals then show the likeliest height at each pixel
_MARGINS_CM = np.array([[-20.0, -20, 0], [20, 20, 5]])  # about the demonstrations


def build_teacher(data: TrainingData) -> Teacher | None:
    """None if the run does not warp its demonstrations, or cannot."""
    settings = data.settings.synthesis
    if not (settings.warp and data.spec.has_actions):
        return None
    try:
        control, scene = _fitted(data)
    except InputError as reason:
        _say_why_not(reason, bool(settings.blend))
        return None
    windows, robot, found = data.train[0], data.spec.embodiments[0], data.spec.found_points
    stored = {key: windows.stored_name(points.camera) for key, points in found.items()}
    cameras = [scene.cameras[c].camera for c, own in scene.points.items() for _ in own]
    workspace = _workspace(settings.workspace, scene, control)
    paths = Paths(scene.demos, scene.contacts, cameras, workspace)
    tasks = {demo.instruction: number for number, demo in enumerate(scene.demos)}
    if not all(any(map(len, paths.points_of(number))) for number in tasks.values()):
        _say_why_not("the hand neither moves a point nor goes to one", bool(settings.blend))
        return None
    if (
        paths.goal_is_in_the_air
        and len(scene.cameras) == 1
        and len(scene.demos) >= _ENOUGH_TO_BLEND
    ):
        _say_why_not("one camera cannot see how high their goal is", bool(settings.blend))
        return None

    for camera, fit in scene.cameras.items():
        log.info(f"Camera {camera} is fitted to the hand's motion, within {fit.residual:.1f} px")
    names = np.array([name for points in found.values() for name in points.names])
    for task, number in tasks.items():
        moved, goal = (some(sorted({*names[n]})) or "no point" for n in paths.points_of(number))
        log.info(
            f"Warping{f' for {task!r}' * bool(task)}: the object is {moved}; the goal is {goal}"
        )
    box = (workspace[:, : control.axes] * control.centimetre).round(3).tolist()
    log.info(f"Warped paths stay within data.synthesis.workspace={box}")
    points = {key: scene.points[camera] for key, camera in stored.items()}
    return Teacher(windows, paths, control, robot.velocities, points)


def report_warps(teacher: Teacher, data: TrainingData, file: Path) -> None:
    windows, paths, rows = data.train[0], teacher.paths, []
    episodes = [*map(windows.store.episode, windows.records)]
    for key, own in teacher.points.items():
        camera = windows.stored_name(data.spec.found_points[key].camera)
        frames = episodes[0].frames(camera, [0, paths.contact[0]])
        frames = registered_frames(frames, find_viewpoint(episodes, camera))
        rows.append(draw_paths(frames, paths.cameras[own[0]], paths, 0))
    with atomic_file(file) as draft:
        draft.write_bytes(encode_png(stacked(rows)))
    log.info("The hand's path in each camera, and some warped paths: %s", file)


def _say_why_not(reason: object, blends: bool) -> None:
    log.warning(
        f"The demonstrations cannot be warped to new places, since {reason}. They are "
        f"{'blended with each other' if blends else 'used as they are'} instead, so the objects "
        "must lie about where they did."
    )


def _fitted(data: TrainingData) -> tuple[Control, Scene]:
    """Raises InputError, with the reason, if there can be no warping."""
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
            raise InputError(reason)
    episodes = [*map(windows.store.episode, windows.records)]
    arrays = {key: [*windows.episode_arrays(key)] for key in (ACTION, *spec.fields.arrays)}
    for key in (key for key, own in arrays.items() if len(own) < len(episodes)):
        raise InputError(f"some of them lack {key!r}")
    states = {key: arrays[key] for key, shape in spec.fields.arrays.items() if len(shape) == 1}
    names = {key: spec.embodiments[0].schema.arrays[key].columns or () for key in states}
    control = find_control(states, names, arrays[ACTION])
    hands = [control.in_centimetres(each.astype(float)) for each in arrays[control.key]]
    tasks = [(e.instruction or "").casefold().strip(" .") * spec.uses_language for e in episodes]
    sets = {windows.stored_name(each.camera): str(each.track_set) for each in found.values()}
    return control, fit_scene(episodes, hands, tasks, sets)


def _workspace(given: list[Any] | None, scene: Scene, control: Control) -> np.ndarray:
    """(2, 3) in centimetres."""
    hands, axes = np.vstack([demo.hand for demo in scene.demos]), control.axes
    box = np.array([hands.min(axis=0), hands.max(axis=0)])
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
