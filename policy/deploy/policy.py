"""Using an exported policy on raw observations."""

import copy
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
from trackpolicy.datasets.points.finder import Points
from trackpolicy.datasets.points.models import PointModel
from trackpolicy.datasets.spec.batch import make_batch
from trackpolicy.datasets.spec.fields import ACTION, INSTRUCTION, Window
from trackpolicy.policy.deploy.export import read_export
from trackpolicy.policy.deploy.input_checks import checked_array, checked_frames, checked_text
from trackpolicy.policy.deploy.live_points import LivePoints
from trackpolicy.policy.networks import Network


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
    with torch.random.fork_rng(devices=[]):  # initial weights would use up the caller's numbers
        network, _, acting, *_, points = read_export(Path(path).expanduser(), allow_targets)
    if not network.spec.has_actions:
        raise InputError(
            f"{path} is a track predictor, which does not act. Train a policy on it with "
            f"policy.tracks=guided policy.predictor={path}."
        )
    if robot not in range(known := len(network.spec.embodiments)):
        raise InputError(f"robot={robot}, but the policy knows {known}, from 0.")
    return Policy(network.to(device).eval(), robot=robot, points=points, **acting)


class Policy:
    """Takes observations as the source had them, and gives actions in the source's units.

    inputs    the shape of each observation, without the batch; an "instruction" is a string
    columns   names along the last axis, for the inputs and the "action" that have them
    fps       how many times a second `act` expects to be called; None if the data did not say
    """

    def __init__(
        self,
        network: Network,
        n_action_steps: int,
        robot: int = 0,
        ensembling: float | None = None,
        points: dict[str, PointModel] | None = None,
    ) -> None:
        """With `ensembling`, `act` plans at every step and averages the plans that cover it."""
        self._network, self._spec, self._robot = network, network.spec, robot
        self._schema = schema = self._spec.embodiments[robot].schema
        shapes: dict[str, tuple[int, ...]]
        shapes = {name: (*camera.source_size, 3) for name, camera in schema.cameras.items()}
        shapes |= {key: array.shape for key, array in schema.arrays.items()}
        self._point_models = points or {}
        keys = [*self._point_models, *self._spec.inputs]
        self.inputs = {key: shapes[key] for key in keys if key in shapes}
        self.inputs |= {INSTRUCTION: ()} if self._spec.uses_language else {}
        self.columns = {
            key: list(array.columns)
            for key, array in schema.arrays.items()
            if array.columns and key in (*self.inputs, ACTION)
        }
        self.fps = self._spec.fps
        self.n_obs_steps = self._spec.n_obs_steps
        self.n_action_steps, self._ensembling = n_action_steps, ensembling
        self.n_latency_steps = self._spec.n_latency_steps
        self._action_size = int(np.prod(shapes.get(ACTION, self._spec.fields.action_size)))
        self.reset()

    def for_stored_frames(self) -> "Policy":
        """A copy that takes frames as a store has them, already resized and flipped."""
        cameras = {
            name: replace(camera, source_size=camera.size, transform=FrameTransform(camera.size))
            for name, camera in self._schema.cameras.items()
        }
        other = copy.copy(self)
        other._schema = replace(self._schema, cameras=cameras)
        other.inputs = self.inputs | {
            n: (*c.size, 3) for n, c in cameras.items() if n in self.inputs
        }
        other.reset()
        return other

    def reset(self, seed: int = 0) -> None:
        """Begin new episodes. Equal seeds and observations give equal actions."""
        self._history: deque[dict[str, np.ndarray]] = deque(maxlen=self.n_obs_steps)
        self._planned: deque[np.ndarray] = deque()
        self._chunks: list[np.ndarray] = []  # what is left of those to average, oldest first
        self._last_action: np.ndarray | None = None
        self._generator = torch.Generator().manual_seed(seed)
        self.live_points = self._live_points()

    @property
    def points(self) -> dict[str, dict[str, Points]]:
        """By camera and name, where the last `act` found each point, in a stored frame's pixels."""
        return self.live_points.by_name()

    def act(self, observation: Mapping[str, Any]) -> np.ndarray:
        """From one step (B, ...) of each input, the next action (B, A)."""
        step = self._checked(observation, ("batch",))
        if self._history and (was := _batch_size(self._history[0])) != _batch_size(step):
            raise InputError(f"The batch changed from {was} to {_batch_size(step)}. Call reset().")
        step |= self._found(self.live_points, step)
        # An episode's first step also stands for those before it, as it does in training.
        self._history.extend([step] * (1 if self._history else self.n_obs_steps))
        if not self._planned:
            history = {key: np.stack([s[key] for s in self._history], axis=1) for key in step}
            chunk = self._chunk(history, self._last_action, self._generator)
            if self._ensembling is None:
                self._planned.extend(chunk.swapaxes(0, 1)[: self.n_action_steps])
            else:
                self._planned.append(self._ensembled(chunk, self._ensembling))
        self._last_action = self._planned.popleft()
        return self._last_action[:, : self._action_size].copy()

    def predict(
        self, history: Mapping[str, Any], *, previous_action: Any = None, seed: int = 0
    ) -> np.ndarray:
        """From the last steps (B, n_obs_steps, ...) of each input, the actions (B, T, A) from now.

        It keeps no state. A policy of delta actions counts from `previous_action` (B, A), and
        without one from the robot's state. The instruction may be given once, as (B,).
        Points are found in these steps alone, so only `act` remembers where a hidden one was.
        """
        steps = self._checked(history, ("batch", self.n_obs_steps))
        live = self._live_points()
        found = [
            self._found(live, {c: steps[c][:, t] for c in self._point_models})
            for t in range(self.n_obs_steps)
        ]
        steps |= {key: np.stack([each[key] for each in found], axis=1) for key in found[0]}
        if previous_action is not None:
            shape = ("batch", self._action_size)
            previous_action = checked_array("previous_action", previous_action, shape)
            previous_action = _padded(previous_action, self._spec.fields.action_size)
        chunk = self._chunk(steps, previous_action, torch.Generator().manual_seed(seed))
        return chunk[..., : self._action_size]

    def _live_points(self) -> LivePoints:
        transforms = {name: camera.transform for name, camera in self._schema.cameras.items()}
        return LivePoints(self._point_models, transforms)

    def _found(self, live: LivePoints, step: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        xy = live(step)
        return {
            key: self._spec.found_point_units(key).apply(xy[camera]).astype(np.float32)
            for key, camera in self._spec.point_cameras.items()
        }

    def _ensembled(self, chunk: np.ndarray, decay: float) -> np.ndarray:
        """ACT's average (Zhao et al. 2023): the k-th oldest plan for now weighs exp(-decay * k)."""
        self._chunks = [*(older[:, 1:] for older in self._chunks if older.shape[1] > 1), chunk]
        votes, angles = np.stack([each[:, 0] for each in self._chunks]), self._spec.actions.angles
        votes[..., angles] = np.unwrap(votes[::-1][..., angles], axis=0)[::-1]
        weights = np.exp(-decay * np.arange(len(votes)))
        return np.average(votes, axis=0, weights=weights).astype(np.float32)

    def _chunk(
        self,
        history: dict[str, np.ndarray],
        previous: np.ndarray | None,
        generator: torch.Generator,
    ) -> np.ndarray:
        actions, state = self._spec.actions, None
        if actions.state and actions.state in history:
            now = history[actions.state][:, -1]
            state = _padded(now.reshape(len(now), -1), self._spec.fields.arrays[actions.state])
        device = next(self._network.parameters()).device
        with torch.inference_mode():
            batch = make_batch(self._spec, self._robot, self._window(history)).to(device)
            encoded = self._network.sample(batch, generator).cpu().numpy()
        return actions.decode(encoded[:, self.n_obs_steps - 1 :], previous, state)

    def _window(self, history: dict[str, np.ndarray]) -> Window:
        """The steps as they would come back from a store."""
        spec, size = self._spec, _batch_size(history)
        steps = (size, self.n_obs_steps)
        obs = {}
        for camera, loaded in spec.fields.cameras.items():
            obs[camera] = np.zeros((*steps, *loaded, 3), np.uint8)
            for index in np.ndindex(steps) if camera in history else ():
                ingested = self._schema.cameras[camera].transform(history[camera][index])
                obs[camera][index] = resize(ingested, loaded)
        for key, shape in spec.fields.arrays.items():
            values = history[key].reshape(*steps, -1) if key in history else np.zeros((*steps, 0))
            obs[key] = _padded(values, shape).reshape(*steps, *shape)
        seen: dict[str, Any] = {k: np.isfinite(obs[k]).all(axis=-1) for k in self._network.hideable}
        obs |= {key: np.nan_to_num(obs[key], posinf=0, neginf=0) for key in seen}
        known = {*self._schema.cameras, *self._schema.arrays, *spec.point_cameras}
        present = {key: np.full(size, key in known) for key in obs}
        window: Window = {"obs": obs, "present": present, "visible": seen}
        if spec.uses_language:
            window["instruction"] = history[INSTRUCTION].reshape(size, -1)[:, -1]
        return window

    def _checked(self, given: Mapping[str, Any], axes: tuple[Any, ...]) -> dict[str, np.ndarray]:
        """Copies, since a caller may reuse its buffers."""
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
                may_hide = key in self._network.hideable
                checked[key] = checked_array(key, given[key], (*axes, *shape), may_hide)
        if len(sizes := {len(values) for values in checked.values()}) > 1:
            raise InputError(f"The inputs have different batch sizes: {sorted(sizes)}.")
        return checked


def _padded(values: np.ndarray, shape: int | tuple[int, ...]) -> np.ndarray:
    """Zeros after the last axis, up to the size that the largest robot of a mix has."""
    padded = np.zeros((*values.shape[:-1], int(np.prod(shape))), np.float32)
    padded[..., : values.shape[-1]] = values
    return padded


def _batch_size(observation: dict[str, np.ndarray]) -> int:
    return len(next(iter(observation.values())))
