"""Fitting a run's fixed cameras to the hand, with no points, for its crops and its videos."""

import logging
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trackpolicy.datasets.images import resize_points
from trackpolicy.datasets.loading.training_data import TrainingData
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.datasets.spec.fields import ACTION, Window
from trackpolicy.datasets.spec.hand_cameras import HandCameras
from trackpolicy.datasets.windows import WindowDataset
from trackpolicy.points.geometry import CannotWarp
from trackpolicy.points.geometry.control import Control, find_control
from trackpolicy.points.geometry.scene import FittedCamera, fit_camera

log = logging.getLogger(__name__)

_MOST_EPISODES = 40
_FINGERS_CM = 5.0  # below the body of a hand, which is what its tracks show
_SHIFT_CM = 20.0  # for a `perturb` of 1


class Hand(NamedTuple):
    control: Control
    cameras: dict[str, FittedCamera]  # those that could be fitted, by the policy's names
    numbers: list[int]  # of the training episodes that they were fitted to
    paths: list[np.ndarray]  # (T, 3) centimetres, of each of those


def fit_hand(data: TrainingData) -> Hand:
    """Raises CannotWarp, with the reason, unless one of the policy's cameras can be fitted."""
    spec, windows = data.spec, data.train[0]
    if len(data.mix) > 1:
        raise CannotWarp("the run mixes several stores")
    if not spec.fields.cameras:
        raise CannotWarp("the policy reads no frames")
    numbers, control = _control(spec, windows)
    episodes = [windows.store.episode(windows.records[number]) for number in numbers]
    paths = [control.in_centimetres(_array(windows, n, control.key)) for n in numbers]
    cameras, reasons = {}, []
    for camera in spec.fields.cameras:
        try:
            cameras[camera] = fit_camera(episodes, paths, windows.stored_name(camera))
            log.info(f"Camera {camera} is fitted to the hand's motion")
        except CannotWarp as reason:
            reasons.append(f"the camera {camera!r} cannot be fitted to the hand: {reason}")
    if not cameras:
        raise CannotWarp(reasons[0])
    for each in reasons:
        log.info(f"Its whole frames are read, since {each}")
    return Hand(control, cameras, numbers, paths)


def hand_cameras(hand: Hand, spec: DataSpec) -> HandCameras:
    control, middle, projections, scales = hand.control, np.vstack(hand.paths).mean(0), {}, {}
    for name, fitted in hand.cameras.items():
        sizes = spec.embodiments[0].schema.cameras[name].size, spec.fields.cameras[name]
        corner, unit = resize_points(np.array([[0.0, 0], [1, 1]]), *sizes)
        camera, zoom = fitted.camera, unit - corner
        lens = np.column_stack([np.diag(camera.focal * zoom), camera.centre * zoom + corner])
        origin = camera.position + np.array([0, 0, _FINGERS_CM * (control.axes == 3)])
        pose = np.column_stack([camera.rotation, -camera.rotation @ origin])
        projections[name] = (np.vstack([lens, [0, 0, 1]]) @ pose).tolist()
        scales[name] = float(camera.scale(middle) * np.sqrt(zoom.prod()))
    columns = [*range(control.hand.start, control.hand.stop)]
    return HandCameras(control.key, columns, control.centimetre, projections, scales)


@dataclass(frozen=True)
class HandShifts:
    """Puts the hand a little off its path, with actions that lead back by the chunk's end."""

    control: Control
    perturb: float

    @classmethod
    def of(cls, data: TrainingData) -> "HandShifts":
        return cls(_control(data.spec, data.train[0])[1], data.settings.synthesis.perturb)

    def __call__(self, window: Window, indices: np.ndarray, rng: np.random.Generator) -> None:
        control, size = self.control, (len(indices), self.control.axes)
        shift = rng.normal(0, self.perturb * _SHIFT_CM, size) * rng.uniform(0, 2, (size[0], 1))
        window["hand_shift"] = np.pad(shift, ((0, 0), (0, 3 - size[1]))).astype(np.float32)
        change = shift[:, None] * control.centimetre
        window["obs"][control.key][..., control.hand] += change
        if control.gain:
            steps = window["action"].shape[1] * control.stride
            window["action"][..., control.action] -= change / (control.gain * steps)


def _control(spec: DataSpec, windows: WindowDataset) -> tuple[list[int], Control]:
    """Also the numbers of some episodes that have all that a hand is fitted to."""
    keys = [k for k, s in spec.fields.arrays.items() if len(s) == 1 and k in spec.inputs]
    needed = {*map(windows.stored_name, [*keys, *spec.fields.cameras, ACTION])}
    schemas = (windows.store.part(record.part).schema for record in windows.records)
    numbers = [
        number
        for number, schema in enumerate(schemas)
        if needed <= {*schema.arrays, *schema.cameras}
        and not (windows.withheld[number] or number in windows.marks)
    ]
    if not (numbers := numbers[:: len(numbers) // _MOST_EPISODES + 1]):
        raise CannotWarp("no demonstration has all the inputs")
    states = {key: [_array(windows, n, key) for n in numbers] for key in keys}
    names = {key: spec.embodiments[0].schema.arrays[key].columns or () for key in keys}
    control = find_control(states, names, [_array(windows, n, ACTION) for n in numbers])
    return numbers, control._replace(stride=windows.stride)


def _array(windows: WindowDataset, number: int, key: str) -> np.ndarray:
    return np.asarray(windows.episode_array(number, key), float)
