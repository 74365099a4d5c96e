"""Using an exported policy on raw observations."""

import copy
import warnings
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.images import FrameTransform, resize
from trackpolicy.datasets.spec.batch import make_batch
from trackpolicy.datasets.spec.fields import ACTION, INSTRUCTION, Window
from trackpolicy.datasets.spec.image_points import pack_points, unpack_points
from trackpolicy.points import Points
from trackpolicy.points.live import LivePoints
from trackpolicy.policy.deploy.camera_checks import CameraChecks
from trackpolicy.policy.deploy.export import Export, read_export, read_verdict
from trackpolicy.policy.deploy.input_checks import checked_array, checked_frames, checked_text
from trackpolicy.policy.deploy.limits import Limited, Limits, LimitSettings, ObservationWarning
from trackpolicy.policy.deploy.observation_checks import Fault, ObservationChecks


def load_policy(
    path: str | PathLike[str],
    device: str | torch.device = "cpu",
    *,
    robot: int = 0,
    allow_targets: Collection[str] = (),
) -> "Policy":
    """Load `RUN_DIR/policy`. It needs no store.

    `robot` picks one store of a mix, by position. Classes from outside trackpolicy are imported
    only if `allow_targets` names them.
    """
    folder = Path(path).expanduser()
    with torch.random.fork_rng(devices=[]):  # initial weights would use up the caller's numbers
        export = read_export(folder, allow_targets)
    network = export.network
    if not network.spec.has_actions:
        raise InputError(
            f"{path} is a track predictor, which does not act. Train a policy on it with "
            f"policy.tracks=guided policy.predictor={path}."
        )
    if robot not in range(known := len(network.spec.embodiments)):
        raise InputError(f"robot={robot}, but the policy knows {known}, from 0.")
    policy = Policy(export._replace(network=network.to(device).eval()), robot)
    policy.verdict = read_verdict(folder)
    return policy


class Policy:
    """Takes observations as the source had them, and gives actions in the source's units.

    inputs    the shape of each observation, without the batch; an "instruction" is a string
    columns   names along the last axis, for the inputs and the "action" that have them
    fps       how many times a second `act` expects to be called; None if the data did not say
    limits    what actions and observations must keep to; the caller may change them
    limited   where each limit changed the last call's actions
    faults    what was wrong with the last call's observation, by input
    verdict   as in eval.json; None if these weights have not been evaluated
    """

    def __init__(self, export: Export, robot: int = 0) -> None:
        self.network, self._spec, self.robot = export.network, export.network.spec, robot
        self._device = next(self.network.parameters()).device
        self._schema = schema = self._spec.embodiments[robot].schema
        shapes: dict[str, tuple[int, ...]]
        shapes = {name: (*camera.source_size, 3) for name, camera in schema.cameras.items()}
        shapes |= {key: array.shape for key, array in schema.arrays.items()}
        self.point_models = {c: m for c, m in (export.points or {}).items() if c in schema.cameras}
        self.follows_points = bool(self.point_models)
        keys = [*self.point_models, *self._spec.inputs]
        self.inputs = {key: shapes[key] for key in keys if key in shapes}
        self.inputs |= {INSTRUCTION: ()} if self._spec.uses_language else {}
        self.columns = {
            key: list(array.columns)
            for key, array in schema.arrays.items()
            if array.columns and key in (*self.inputs, ACTION)
        }
        self.fps = self._spec.fps
        self.n_obs_steps = self._spec.n_obs_steps
        self.n_action_steps: int = export.acting["n_action_steps"]
        self._ensembling = export.acting["ensembling"]  # `act` then averages a plan from each step
        self.n_latency_steps = self._spec.n_latency_steps
        self._action_size = int(np.prod(shapes.get(ACTION, self._spec.recorded.action_size)))
        settings, envelope = LimitSettings(**export.acting["limits"]), export.envelopes[robot]
        self.limits = Limits.of(settings, envelope, self._action_size, self.n_action_steps)
        self.rotations = envelope.rotations if envelope else self._spec.actions.rotations
        self._usual = export.usual[robot]
        self._camera_checks = CameraChecks(export.viewpoints[robot] if export.viewpoints else {})
        self.verdict: dict[str, Any] | None = None
        self.reset()

    def clone(self) -> "Policy":
        """One with the same weights, and a history and limits of its own."""
        other = copy.copy(self)
        other.limits = copy.deepcopy(self.limits, {id(self.limits.envelope): self.limits.envelope})
        other.reset()
        return other

    def example(self, seed: int = 0) -> dict[str, np.ndarray]:
        """A history for `predict`: noise for frames, and usual values for the rest."""
        rng, statistics = np.random.default_rng(seed), self._spec.embodiments[self.robot].statistics
        history: dict[str, np.ndarray] = {}
        for key, shape in self.inputs.items():
            shape = (1, self.n_obs_steps, *shape)
            if key in self._schema.cameras:
                history[key] = rng.integers(256, size=shape, dtype=np.uint8)
            elif key in statistics:
                width = (1, *shape[2:])[-1]
                mean, spread = (statistics[key][name][:width] for name in ("mean", "std"))
                history[key] = rng.normal(mean, np.divide(spread, 4), shape).astype(np.float32)
            else:
                history[key] = np.full(shape, "")
        return history

    def for_stored_frames(self) -> "Policy":
        """A copy that takes frames as a store has them, already resized and flipped."""
        cameras = {
            name: replace(camera, source_size=camera.size, transform=FrameTransform(camera.size))
            for name, camera in self._schema.cameras.items()
        }
        other = self.clone()
        other._schema = replace(self._schema, cameras=cameras)
        other.inputs = self.inputs | {
            n: (*c.size, 3) for n, c in cameras.items() if n in self.inputs
        }
        other.reset()
        return other

    def reset(self, seed: int = 0) -> None:
        """Begin new episodes. Equal seeds and observations give equal actions."""
        self._history: deque[dict[str, np.ndarray]] = deque(maxlen=self.n_obs_steps)
        self._planned: list[np.ndarray] = []  # (B, A) from the next step on
        self._until_plan = 0
        self._chunks: list[np.ndarray] = []  # what is left of those to average, oldest first
        self._last_action: np.ndarray | None = None
        self._progress = np.zeros((1, 1), np.float32)  # (B, steps): now, and as last foreseen
        self._generator = torch.Generator().manual_seed(seed)
        registered = {each.camera for each in self._spec.found_points.values() if each.registered}
        viewpoints = {c: v for c, v in self._camera_checks.viewpoints.items() if c in registered}
        self.live_points = LivePoints(self.point_models, str(self._device), viewpoints)
        self._checks = ObservationChecks(self._spec.embodiments[self.robot], self.fps, self._usual)
        self._faults, self._warned = dict[str, Fault](), set[str]()
        self.limited = Limited(*np.zeros((2, 0, self._action_size), bool))

    @property
    def faults(self) -> dict[str, str]:
        return {key: fault.message for key, fault in self._faults.items()}

    def faults_of(self, row: int) -> list[str]:
        """Those of one episode of the last call's batch."""
        return [fault.message for fault in self._faults.values() if fault.episodes[row]]

    @property
    def points(self) -> dict[str, Points]:
        """By camera and name, where the last `act` found each point, in a stored frame's pixels."""
        return dict(self.live_points.found)

    @property
    def progress(self) -> np.ndarray | None:
        """(B,): how far it takes the task to have got, from 0 to 1. None if it keeps no track."""
        return self._progress[:, 0].copy() if self._spec.has_progress else None

    def act(self, observation: Mapping[str, Any]) -> np.ndarray:
        """From one step (B, ...) of each input, the next action (B, A)."""
        step = self._checked(observation, ("batch",))
        self._observe([step])
        if not self._until_plan:
            chunk = self._chunk(self._recent(), self._last_action, self._generator)
            if self._ensembling is None:
                self._planned = self.limits.joined(self._planned, list(chunk.swapaxes(0, 1)))
                self._until_plan = min(self.n_action_steps, len(self._planned))
            else:
                self._planned, self._until_plan = [self._ensembled(chunk, self._ensembling)], 1
        self._until_plan -= 1
        action = self._limit(self._planned.pop(0)[:, None], self._last_action, step)
        self._last_action, self.limited = action[:, 0], Limited(*(m[:, 0] for m in self.limited))
        return self._last_action.copy()

    def plan(self, steps: Mapping[str, Any], previous_action: Any = None) -> np.ndarray:
        """As `predict`, from any number of steps (B, T, ...) that follow those of earlier calls."""
        return self._plan(self._checked(steps, ("batch", "steps")), previous_action)

    def predict(
        self, history: Mapping[str, Any], *, previous_action: Any = None, seed: int = 0
    ) -> np.ndarray:
        """From the last steps (B, n_obs_steps, ...) of each input, the actions (B, T, A) from now.

        It keeps no state. A policy of delta actions counts from `previous_action` (B, A), and
        without one from the robot's state. The instruction may be given once, as (B,).
        Points are found in these steps alone, so only `act` remembers where a hidden one was.
        """
        steps = self._checked(history, ("batch", self.n_obs_steps))
        fresh = self.clone()
        fresh._generator.manual_seed(seed)
        fresh._progress[:] = -1  # the network must tell from what it sees
        try:
            return fresh._plan(steps, previous_action)
        finally:
            self.limited, self._faults = fresh.limited, fresh._faults

    def _plan(self, steps: dict[str, np.ndarray], previous: Any) -> np.ndarray:
        if previous is not None:
            shape = (_batch_size(steps), self._action_size)
            previous = checked_array("previous_action", previous, shape)
        if INSTRUCTION in steps and steps[INSTRUCTION].ndim == 1:
            count = max(values.shape[1] for values in steps.values() if values.ndim > 1)
            steps[INSTRUCTION] = steps[INSTRUCTION][:, None].repeat(count, axis=1)
        counts = {values.shape[1] for values in steps.values()}
        if len(counts) > 1 or 0 in counts:
            raise InputError(f"The inputs have {sorted(counts)} steps. Give each the same number.")
        self._observe([{k: v[:, t] for k, v in steps.items()} for t in range(counts.pop())])
        chunk = self._chunk(self._recent(), previous, self._generator)
        return self._limit(chunk, previous, self._history[-1])

    def _observe(self, steps: list[dict[str, np.ndarray]]) -> None:
        self.limits.check()
        self._faults = {}
        for step in steps:
            if self._history and (was := _batch_size(self._history[0])) != _batch_size(step):
                raise InputError(
                    f"The batch changed from {was} to {_batch_size(step)}. Call reset()."
                )
            found = self._found(step)
            if self.limits.observations != "ignore":
                self._faults |= self._checks(step) | self._camera_faults(step)
                if found:
                    visible = np.hstack([points.visible for points in self.points.values()])
                    self._faults |= self._checks.points(visible, self.point_models)
            if self._faults and self.limits.observations == "error":
                self._planned, self._chunks, self._until_plan = [], [], 0  # they will be stale
                raise InputError(" ".join(self.faults.values()))
            step = step | found
            if self._history and self._progress.shape[1] > 1:
                self._progress = self._progress[:, 1:]
            # An episode's first step also stands for those before it, as it does in training.
            self._history.extend([step] * (1 if self._history else self.n_obs_steps))
        for key in self.faults.keys() - self._warned:
            warnings.warn(self.faults[key], ObservationWarning, stacklevel=3)
            self._warned.add(key)

    def _camera_faults(self, step: dict[str, np.ndarray]) -> dict[str, Fault]:
        faults = {}
        for camera in self._camera_checks.viewpoints:
            frames = map(self._schema.cameras[camera].transform, step[camera])
            found = [self._camera_checks(camera, frame) for frame in frames]
            if message := next(filter(None, found), None):
                faults[camera] = Fault(
                    f"Camera {camera!r} {message}", np.array([*map(bool, found)])
                )
        return faults

    def _recent(self) -> dict[str, np.ndarray]:
        return {key: np.stack([s[key] for s in self._history], axis=1) for key in self._history[0]}

    def _limit(
        self, chunk: np.ndarray, previous: np.ndarray | None, step: dict[str, np.ndarray]
    ) -> np.ndarray:
        chunk, self.limited = self.limits.apply(chunk, previous, step)
        return chunk

    def _found(self, step: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The inputs that a finder gives, packed as (B, N, 4)."""
        cameras, found = self._schema.cameras, {}
        self.live_points.update(
            {name: [*map(cameras[name].transform, step[name])] for name in self.point_models}
        )
        for key, wanted in self._spec.found_points.items():
            if points := self.points.get(wanted.camera):
                size = cameras[wanted.camera].size
                xy = wanted.to_pixels(size, size).invert(self.live_points.registered[wanted.camera])
                found[key] = pack_points(xy, points.confidence, points.visible)
        return found

    def _ensembled(self, chunk: np.ndarray, decay: float) -> np.ndarray:
        """ACT's average (Zhao et al. 2023): the k-th oldest plan for now weighs exp(-decay * k)."""
        self._chunks = [*(older[:, 1:] for older in self._chunks if older.shape[1] > 1), chunk]
        votes = np.stack([each[:, 0] for each in self._chunks])
        votes = self._spec.actions.rotations.nearest(votes, votes[-1])
        weights = np.exp(-decay * np.arange(len(votes)))
        return np.average(votes, axis=0, weights=weights).astype(np.float32)

    def _chunk(
        self,
        history: dict[str, np.ndarray],
        previous: np.ndarray | None,
        generator: torch.Generator,
    ) -> np.ndarray:
        window = self.window(history)
        state = self._spec.actions.state_of({k: v[:, -1] for k, v in window["obs"].items()})
        if previous is not None:
            previous = _padded(previous, self._spec.recorded.action_size)
        window["progress"] = now = np.resize(self._progress[:, 0], (_batch_size(history), 1))
        with torch.inference_mode():
            batch = make_batch(self._spec, self.robot, window).to(self._device)
            encoded = self.network.sample(batch, generator).cpu().numpy()
            ahead = self.network.progress_ahead(batch)
        if ahead is not None:
            self._progress = np.hstack([now, ahead.clamp(0, 1).cpu().numpy()])
        if not np.isfinite(encoded).all():
            raise InputError(
                "The policy's action is NaN or infinite, and was not given out. Either an input is "
                "far out of range, or training diverged: look at the loss, and lower optimizer.lr."
            )
        chunk = self._spec.actions.decode(encoded[:, self.n_obs_steps - 1 :], previous, state)
        return chunk[..., : self._action_size]

    def window(self, history: dict[str, np.ndarray]) -> Window:
        """The steps as they would come back from a store."""
        spec, size = self._spec, _batch_size(history)
        steps = (size, self.n_obs_steps)
        obs = {}
        for camera, loaded in spec.fields.cameras.items():
            obs[camera] = np.zeros((*steps, *loaded, 3), np.uint8)
            for index in np.ndindex(steps) if camera in history else ():
                ingested = self._schema.cameras[camera].transform(history[camera][index])
                obs[camera][index] = resize(ingested, loaded)
        known = {*self._schema.cameras, *self._schema.arrays, *history}
        present = {key: np.full(size, key in known) for key in (*obs, *spec.fields.arrays)}
        window: Window = {"obs": obs, "present": present, "visible": {}}
        for key, shape in spec.fields.arrays.items():
            if key in spec.found_points:
                unpack_points(window, key, history.get(key, np.zeros((*steps, shape[0], 4), "f4")))
                continue
            values = history[key].reshape(*steps, -1) if key in history else np.zeros((*steps, 0))
            obs[key] = _padded(values, shape).reshape(*steps, *shape)
            if key in self.network.hideable:
                window["visible"][key] = np.asarray(np.isfinite(obs[key]).all(axis=-1))
                obs[key] = np.nan_to_num(obs[key], posinf=0, neginf=0)
        if spec.uses_language:
            window["instruction"] = history[INSTRUCTION].reshape(size, -1)[:, -1]
        return window

    def _checked(self, given: Mapping[str, Any], axes: tuple[Any, ...]) -> dict[str, np.ndarray]:
        """Copies, since a caller may reuse its buffers, with the state's rotations unwrapped."""
        if missing := [key for key in self.inputs if key not in given]:
            raise InputError(f"The observation lacks {missing}. The policy reads {self.inputs}.")
        checked = {}
        for key, shape in self.inputs.items():
            if camera := self._schema.cameras.get(key):
                # A camera that ingest resized may have had frames of several sizes.
                frame = ("height", "width", 3) if camera.transform.size else shape
                checked[key] = checked_frames(key, given[key], (*axes, *frame))
            elif key == INSTRUCTION and self._spec.uses_language:
                checked[key] = checked_text(given[key], axes)
            else:
                may_hide = key in self.network.hideable
                checked[key] = checked_array(key, given[key], (*axes, *shape), may_hide)
        if len(sizes := {len(values) for values in checked.values()}) > 1:
            raise InputError(f"The inputs have different batch sizes: {sorted(sizes)}.")
        return self._spec.embodiments[self.robot].unwrap(checked)


def _padded(values: np.ndarray, shape: int | tuple[int, ...]) -> np.ndarray:
    """Zeros after the last axis, up to the size that the largest robot of a mix has."""
    padded = np.zeros((*values.shape[:-1], int(np.prod(shape))), np.float32)
    padded[..., : values.shape[-1]] = values
    return padded


def _batch_size(observation: dict[str, np.ndarray]) -> int:
    return len(next(iter(observation.values())))
