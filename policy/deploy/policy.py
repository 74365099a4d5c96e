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
from trackpolicy.datasets.images import FrameTransform
from trackpolicy.datasets.spec.batch import make_batch
from trackpolicy.datasets.spec.fields import ACTION, INSTRUCTION, Window
from trackpolicy.datasets.spec.image_points import pack_points
from trackpolicy.datasets.spec.schema import CameraSchema
from trackpolicy.points import Points
from trackpolicy.points.geometry.depth import depths_at
from trackpolicy.points.live import LivePoints
from trackpolicy.policy.deploy.camera_checks import CameraChecks
from trackpolicy.policy.deploy.ending import Ending
from trackpolicy.policy.deploy.export import Export, read_export, read_verdict
from trackpolicy.policy.deploy.input_checks import checked_array, checked_frames, checked_text
from trackpolicy.policy.deploy.limits import Limited, Limits, LimitSettings, ObservationWarning
from trackpolicy.policy.deploy.observation_checks import Fault, ObservationChecks
from trackpolicy.policy.deploy.schedule import Schedule
from trackpolicy.policy.deploy.window import live_window, padded
from trackpolicy.policy.networks.base import Plan

_Frames = dict[str, list[np.ndarray]]  # B of each camera, as a store would have them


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
        self._device = next(iter(self.network.state_dict().values())).device
        self._schema = schema = self._spec.embodiments[robot].schema
        shapes: dict[str, tuple[int, ...]]
        shapes = {name: (*camera.source_size, 3) for name, camera in schema.cameras.items()}
        shapes |= {key: array.shape for key, array in schema.arrays.items()}
        self.point_models = {c: m for c, m in (export.points or {}).items() if c in schema.cameras}
        self.follows_points = bool(self.point_models)
        self.depth_maps = [each.depth for each in self._spec.found_points.values() if each.depth]
        keys = [*self.point_models, *self._spec.inputs, *self.depth_maps]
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
        self.n_planned_steps = self._spec.horizon - self.n_obs_steps + 1
        self.ensembling = export.acting["ensembling"]  # `act` then averages a plan from each step
        self.n_latency_steps = self._spec.n_latency_steps
        self._action_size = int(np.prod(shapes.get(ACTION, self._spec.recorded.action_size)))
        settings, envelope = LimitSettings(**export.acting["limits"]), export.envelopes[robot]
        self.limits = Limits.of(settings, envelope, self._action_size, self.n_action_steps)
        self.rotations = envelope.rotations if envelope else self._spec.actions.rotations
        self._usual, self._text = export.usual[robot], export.text
        self._viewpoints = export.viewpoints[robot] if export.viewpoints else {}
        self._hand_views = export.hand_views or {}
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
            elif key in self.depth_maps:
                history[key] = np.zeros(shape, np.float32)
            elif key in statistics:
                width = (1, *shape[2:])[-1]
                mean, spread = (statistics[key][name][:width] for name in ("mean", "std"))
                history[key] = rng.normal(mean, np.divide(spread, 4), shape).astype(np.float32)
            else:
                history[key] = np.full(
                    shape, [*self._usual.instructions, *self.network.instructions, ""][0]
                )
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
        self._generator = torch.Generator().manual_seed(seed)
        self.forget()
        self._memories[:] = 0

    def forget(self) -> None:
        """Know nothing of earlier steps, and not whether the next is an episode's first."""
        self._history: deque[dict[str, np.ndarray]] = deque(maxlen=self.n_obs_steps)
        self._schedule = Schedule(self.ensembling, self._spec.actions.rotations)
        self._until_plan, self._ending = 0, Ending(self.fps)
        self._camera_checks = CameraChecks(self._viewpoints, self._usual.palettes)
        self._last_action: np.ndarray | None = None
        self.is_driven = np.zeros(1, bool)  # (B,): whether the robot is known to be told to move
        # (B, steps, M): the network's memory now, and as it last foresaw it
        self._memories = np.zeros((1, 1, self.network.memory_size), np.float32)
        self._memories[..., :1] = -1
        self.last_plan: Plan | None = None
        self.live_points = LivePoints(
            self.point_models, str(self._device), self._viewpoints, self._hand_views
        )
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
        return self._memories[:, 0, 0].clip(0) if self.network.memory_size else None

    @property
    def done(self) -> np.ndarray | None:
        """bool (B,): whether the task has come to its end. None as `progress` is."""
        return self._ending.done if self.network.memory_size else None

    @property
    def stuck(self) -> np.ndarray | None:
        """bool (B,): whether it has long been getting no further. None as `progress` is."""
        return self._ending.stuck if self.network.memory_size else None

    @property
    def steps_between_plans(self) -> int:
        return self.n_action_steps if self.ensembling is None else 1

    @property
    def cameras(self) -> dict[str, CameraSchema]:
        return self._schema.cameras

    @property
    def positions(self) -> dict[str, dict[str, np.ndarray]]:
        """By camera and name, each point's place (B, 3) at the last plan, as the hand's is given.

        Only warped replay knows them.
        """
        if not self.last_plan or self.last_plan.positions is None:
            return {}
        places = iter(self.last_plan.positions.cpu().numpy().swapaxes(0, 1))
        found = self._spec.found_points.values()
        return {each.camera: dict(zip(each.names, places, strict=False)) for each in found}

    def act(self, observation: Mapping[str, Any]) -> np.ndarray:
        """From one step (B, ...) of each input, the next action (B, A)."""
        step = self._checked(observation, ("batch",))
        self._observe([step])
        if not self._until_plan:
            chunk = self._chunk(self._recent(), self._last_action, self._generator)
            self._schedule.add([*chunk.swapaxes(0, 1)], self.limits)
            self._until_plan = min(self.steps_between_plans, len(self._schedule))
        self._until_plan -= 1
        action = self._limit(self._schedule.pop()[:, None], self._last_action, step)
        self._last_action, self.limited = action[:, 0], Limited(*(m[:, 0] for m in self.limited))
        return self._last_action.copy()

    def observe(self, steps: Mapping[str, Any]) -> None:
        """Take in any number of steps (B, T, ...) that follow those of earlier calls."""
        self.is_driven[:] = False  # a person may be holding it still
        self._observe(_in_turn(self._checked(steps, ("batch", "steps"))))

    def plan(
        self, steps: Mapping[str, Any], previous_action: Any = None, interrupted: bool = False
    ) -> np.ndarray:
        """As `observe`, and then the actions from now. `planned` has them before the limits.

        If the robot was `interrupted`, the policy finds its place in the task anew.
        """
        return self._plan(self._checked(steps, ("batch", "steps")), previous_action, interrupted)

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
        fresh.forget()
        try:
            return fresh._plan(steps, previous_action)
        finally:
            self.limited, self._faults = fresh.limited, fresh._faults

    def _plan(
        self, steps: dict[str, np.ndarray], previous: Any, interrupted: bool = False
    ) -> np.ndarray:
        if previous is not None:
            shape = (_batch_size(steps), self._action_size)
            previous = checked_array("previous_action", previous, shape)
        self.is_driven &= not interrupted
        self._observe(_in_turn(steps))
        if interrupted:
            self._memories[..., :1], self._ending = -1, Ending(self.fps)
        self.planned = self._chunk(self._recent(), previous, self._generator)
        return self._limit(self.planned, previous, self._history[-1])

    def _observe(self, steps: list[dict[str, np.ndarray]]) -> None:
        self.limits.check()
        self._faults = {}
        for step in steps:
            if self._history and (was := _batch_size(self._history[0])) != _batch_size(step):
                raise InputError(
                    f"The batch changed from {was} to {_batch_size(step)}. Call reset()."
                )
            frames = {camera: self._stored(camera, step) for camera in self.point_models}
            found = self._found(step, frames)
            if self.limits.observations != "ignore":
                frames = {
                    c: frames.get(c) or self._stored(c, step) for c in step if c in self.cameras
                }
                self._faults |= self._checks(step, self.is_driven) | self._camera_checks(frames)
                if self._text:
                    self._faults |= self._checks.instructions(step[INSTRUCTION], self._text)
                if found:
                    visible = np.hstack([points.visible for points in self.points.values()])
                    self._faults |= self._checks.points(visible, self.point_models)
            if self._faults and self.limits.observations == "error":
                self._schedule.clear()  # it will be stale
                self._until_plan = 0
                raise InputError(" ".join(self.faults.values()))
            step = step | found
            if self._history and self._memories.shape[1] > 1:
                self._memories = self._memories[:, 1:]
            if (progress := self.progress) is not None:
                self._ending.update(np.resize(progress, _batch_size(step)))
            # An episode's first step also stands for those before it, as it does in training.
            self._history.extend([step] * (1 if self._history else self.n_obs_steps))
        for key in self.faults.keys() - self._warned:
            warnings.warn(self.faults[key], ObservationWarning, stacklevel=3)
            self._warned.add(key)

    def _stored(self, camera: str, step: dict[str, np.ndarray]) -> list[np.ndarray]:
        """As a store would have them. Where only their colours count, they are not resized."""
        transform = self.cameras[camera].transform
        if camera in self.point_models or camera in self._viewpoints:
            return [*map(transform, step[camera])]
        return [*step[camera][..., :: -1 if transform.swap_channels else 1]]

    def _recent(self) -> dict[str, np.ndarray]:
        return {key: np.stack([s[key] for s in self._history], axis=1) for key in self._history[0]}

    def _limit(
        self, chunk: np.ndarray, previous: np.ndarray | None, step: dict[str, np.ndarray]
    ) -> np.ndarray:
        chunk, self.limited = self.limits.apply(chunk, previous, step)
        return chunk

    def _found(self, step: dict[str, np.ndarray], frames: _Frames) -> dict[str, np.ndarray]:
        """The inputs that a finder gives, packed as (B, N, 4)."""
        cameras, found = self._schema.cameras, {}
        self.live_points.update(frames, step)
        for key, wanted in self._spec.found_points.items():
            if points := self.points.get(wanted.camera):
                size = cameras[wanted.camera].size
                xy = wanted.to_pixels(size, size).invert(self.live_points.registered[wanted.camera])
                found[key] = pack_points(xy, points.confidence, points.visible)
                if wanted.depth:
                    pairs = zip(step[wanted.depth], points.xy, strict=True)
                    depths = [depths_at(*pair, cameras[wanted.camera]) for pair in pairs]
                    found[wanted.depth] = np.array(depths, np.float32)
        return found

    def _chunk(
        self,
        history: dict[str, np.ndarray],
        previous: np.ndarray | None,
        generator: torch.Generator,
    ) -> np.ndarray:
        window = self.window(history)
        state = self._spec.actions.state_of({k: v[:, -1] for k, v in window["obs"].items()})
        if previous is not None:
            previous = padded(previous, self._spec.recorded.action_size)
        now = self._memories[:, 0]
        window["memory"] = now = np.resize(now, (_batch_size(history), now.shape[1]))
        with torch.inference_mode():
            batch = make_batch(self._spec, self.robot, window).to(self._device)
            self.last_plan = plan = self.network.plan(batch, generator)
        chunk = plan.actions.cpu().numpy()
        if plan.memories is not None:
            self._memories = np.hstack([now[:, None], plan.memories.cpu().numpy()])
        if not np.isfinite(chunk).all():
            raise InputError(
                "The policy's action is NaN or infinite, and was not given out. Either an input is "
                "far out of range, or training diverged: look at the loss, and lower optimizer.lr."
            )
        if self.network.encodes_actions:
            chunk = self._spec.actions.decode(chunk, previous, state)
        chunk = chunk[..., : self._action_size]
        if self.limits.envelope:
            self.is_driven = self.limits.envelope.moves(chunk)
        return chunk

    def window(self, history: dict[str, np.ndarray]) -> Window:
        return live_window(self.network, self._schema, history)

    def _checked(self, given: Mapping[str, Any], axes: tuple[Any, ...]) -> dict[str, np.ndarray]:
        """Copies, since a caller may reuse its buffers, with the state's rotations unwrapped."""
        if missing := [key for key in self.inputs if key not in given]:
            raise InputError(f"The observation lacks {missing}. The policy reads {self.inputs}.")
        checked = {}
        for key, shape in self.inputs.items():
            if camera := self._schema.cameras.get(key):
                checked[key] = checked_frames(key, given[key], axes, camera)
            elif key == INSTRUCTION and self._spec.uses_language:
                checked[key] = checked_text(given[key], axes)
            else:
                may_hide = key in (*self.network.hideable, *self.depth_maps)
                checked[key] = checked_array(key, given[key], (*axes, *shape), may_hide)
        if len(sizes := {len(values) for values in checked.values()}) > 1:
            raise InputError(f"The inputs have different batch sizes: {sorted(sizes)}.")
        return self._spec.embodiments[self.robot].unwrap(checked)


def _in_turn(steps: dict[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
    """From (B, T, ...) of each input. The instruction may be given once."""
    if INSTRUCTION in steps and steps[INSTRUCTION].ndim == 1:
        count = max(values.shape[1] for values in steps.values() if values.ndim > 1)
        steps[INSTRUCTION] = steps[INSTRUCTION][:, None].repeat(count, axis=1)
    counts = {values.shape[1] for values in steps.values()}
    if len(counts) > 1 or 0 in counts:
        raise InputError(f"The inputs have {sorted(counts)} steps. Give each the same number.")
    return [{key: values[:, t] for key, values in steps.items()} for t in range(counts.pop())]


def _batch_size(observation: dict[str, np.ndarray]) -> int:
    return len(next(iter(observation.values())))
