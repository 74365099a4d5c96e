"""`Policy.predict` as tensor operations alone, from raw frames to limited actions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from trackpolicy.datasets.images import Size, resize
from trackpolicy.datasets.spec.arrays import like
from trackpolicy.datasets.spec.batch import make_batch
from trackpolicy.datasets.spec.fields import INSTRUCTION
from trackpolicy.points.finders.detector.following import Memory
from trackpolicy.points.finders.detector.graph import DetectorGraph
from trackpolicy.policy.deploy.policy import Policy

NOISE, PREVIOUS, MEMORY = "noise", "previous_action", "memory"

Stages = list[tuple[Tensor, Tensor]]  # for the rows and the columns of a frame


class Noise(TorchFunctionMode):
    """Records what a sampler draws with `torch.randn`, or hands it `given` instead."""

    def __init__(self, given: Tensor | None = None) -> None:
        super().__init__()
        self.drawn: list[Tensor] = []
        self._given = given

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.randn:
            return func(*args, **kwargs or {})
        given = self._given
        self.drawn.append(func(*args, **kwargs or {}) if given is None else given[len(self.drawn)])
        return self.drawn[-1]


class PolicyGraph:
    """For one robot. `history` is any example, and fixes the instruction."""

    def __init__(self, policy: Policy, history: dict[str, np.ndarray]) -> None:
        self._policy, self._spec = policy, policy.network.spec
        self.steps_between_calls = policy.n_action_steps
        self._template = make_batch(self._spec, policy.robot, policy.window(history))
        for key, points in self._spec.found_points.items():
            self._template.present[key][:] = points.camera in policy.point_models
        self._cameras = self._spec.embodiments[policy.robot].schema.cameras
        self.keys = [key for key in policy.inputs if key != INSTRUCTION]
        self._stages = {
            k: self._resamplings(k) for k in self.keys if k in self._spec.fields.cameras
        }
        self._finders = {
            c: DetectorGraph(model.learned) for c, model in policy.point_models.items()
        }
        self._shrinkings = {c: self._resizings(c, each.size) for c, each in self._finders.items()}
        self.memory_size = sum(each.fresh.packed().numel() for each in self._finders.values())
        self.memory_size += policy.network.memory_size  # which comes last

    def __call__(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """From each input (1, n_obs_steps, ...), the actions (1, T, A) and what else it gives."""
        spec, obs, visible = self._spec, dict(self._template.obs), dict(self._template.visible)
        for key in self.keys:
            if key in self._stages:
                obs[key] = self._frames(key, inputs[key], self._stages[key])
            elif key not in self._cameras:
                values = _padded(inputs[key].reshape(1, spec.n_obs_steps, -1), obs[key][0, 0])
                obs[key] = values.reshape(obs[key].shape)
        robot = spec.embodiments[self._policy.robot]
        obs = robot.unwrap(obs)
        now = {key: values[:, -1] for key, values in obs.items()}
        for key in (key for key in self.keys if key in spec.image_points):
            obs[key], visible[key] = self._points(key, obs[key])
        found, outputs = self._found(inputs)
        for key, wanted in spec.found_points.items():
            if (points := found.get(wanted.camera)) is not None:
                size = self._cameras[wanted.camera].size
                scale, offset = (like(points, each) for each in wanted.to_pixels(size, size))
                obs[key], in_view = self._points(key, (points[..., :2] - offset) / scale)
                visible[key] = in_view & (points[..., 3] > 0)
        with Noise(inputs.get(NOISE)):
            batch = replace(self._template, obs=robot.without_parked(obs), visible=visible)
            if (network := self._policy.network).memory_size:
                batch.memory = inputs[MEMORY][None, -network.memory_size :]
            chunk, memories, *_ = network.plan(batch, torch.Generator().manual_seed(0))
        if memories is not None:
            then = memories[0, self.steps_between_calls - 1]
            outputs[f"next_{MEMORY}"] = torch.cat([outputs[f"next_{MEMORY}"], then])
        return self._actions(chunk, now, inputs) | outputs

    def _actions(
        self, chunk: Tensor, now: dict[str, Tensor], inputs: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        """From the network's `chunk` (1, T, ...), and the last step of each input."""
        chunk = self._decoded(chunk, now, previous := inputs.get(PREVIOUS))
        return {"actions": self._policy.limits.apply(chunk, previous, now)[0]}

    def _decoded(self, chunk: Tensor, now: dict[str, Tensor], previous: Tensor | None) -> Tensor:
        actions, widest = self._spec.actions, torch.empty(self._spec.recorded.action_size)
        before = None if previous is None else _padded(previous, widest)
        if self._policy.network.encodes_actions:
            chunk = actions.decode(chunk, before, actions.state_of(now))
        return chunk[..., : len(self._policy.limits.low)]

    def _found(self, inputs: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """By camera, packed points (1, n_obs_steps, N, 4) in stored pixels; and the outputs."""
        found, memories, rest = {}, [], inputs.get(MEMORY, torch.zeros(0))
        for camera, finder in self._finders.items():
            # A memory counts from a fresh one, so that zeros begin an episode.
            fresh, steps = finder.fresh.packed(), []
            own, rest = rest[: fresh.numel()], rest[fresh.numel() :]
            memory = Memory.unpacked(fresh + own.view_as(fresh))
            scale = like(fresh, np.divide(self._cameras[camera].size, finder.size)[::-1].copy())
            for frame in self._frames(camera, inputs[camera], self._shrinkings[camera])[0].float():
                confidence, seen, memory = finder(frame, memory)
                xy = (memory.xy + 0.5) * scale - 0.5
                steps.append(torch.cat([xy, confidence[:, None], seen[:, None].float()], 1))
            found[camera] = torch.stack(steps)[None]
            memories.append((memory.packed() - fresh).flatten())
        if not found:
            return {}, {}
        points = torch.cat([each[:, -1] for each in found.values()], 1)
        return found, {"points": points, f"next_{MEMORY}": torch.cat(memories)}

    def _resamplings(self, camera: str) -> Stages:
        """Ingest's, training's and the centre crop, as matrices."""
        stages = self._resizings(camera, loaded := self._spec.fields.cameras[camera])
        if self._spec.augmentation.crop_area < 1:
            crop = self._spec.augmentation.positions(1, loaded, None)[0]
            stages.append(_matrices(lambda f: cv2.warpAffine(f, crop, loaded[::-1]), loaded))
        return stages

    def _resizings(self, camera: str, size: Size) -> Stages:
        schema = self._cameras[camera]
        ingest, stages = replace(schema.transform, swap_channels=False), []
        if ingest.changes(schema.source_size):
            stages.append(_matrices(ingest, schema.source_size))
        if size != schema.size:
            stages.append(_matrices(partial(resize, size=size), schema.size))
        return stages

    def _frames(self, camera: str, frames: Tensor, stages: Stages) -> Tensor:
        planes = frames.float().movedim(-1, -3)
        for rows, columns in stages:
            is_halved = rows.shape[1] == 2 * len(rows) and columns.shape[1] == 2 * len(columns)
            planes = rows @ planes @ columns.T
            planes = (planes + 0.5).floor() if is_halved else planes.round()  # as OpenCV rounds
        planes = planes.flip(-3) if self._cameras[camera].transform.swap_channels else planes
        return planes.movedim(-3, -1).to(torch.uint8)

    def _points(self, key: str, xy: Tensor) -> tuple[Tensor, Tensor]:
        """Moved with the centre crop, and whether each is in view."""
        seen, xy = ~xy.isnan().any(-1), torch.where(xy.isnan(), 0, xy)
        if not (owner := self._spec.point_maps(self._policy.robot).get(key)):
            return xy, seen
        size = self._spec.frame_sizes(self._policy.robot)[owner[0]]
        crop = self._spec.augmentation.positions(1, size, None)[0]
        scale, offset = (like(xy, each) for each in owner[1])
        pixels = (xy * scale + offset) * like(xy, crop.diagonal().copy()) + like(xy, crop[:, 2])
        inside = (pixels >= -0.5) & (pixels <= like(xy, size[::-1]) - 0.5)
        return (pixels - offset) / scale, seen & inside.all(-1)


def _matrices(change: Callable[[np.ndarray], np.ndarray], size: Size) -> tuple[Tensor, Tensor]:
    """Measure a separable `change` of a frame by what it does to each row and each column."""

    def response(axis: int, position: int) -> np.ndarray:
        frame = np.zeros(size, np.float32)
        np.moveaxis(frame, axis, 0)[position] = 1
        changed = change(frame)
        return changed.take(changed.shape[1 - axis] // 2, 1 - axis)

    rows, columns = (np.stack([response(a, n) for n in range(size[a])], 1) for a in (0, 1))
    return torch.from_numpy(rows), torch.from_numpy(columns)


def _padded(values: Tensor, widest: Tensor) -> Tensor:
    missing = widest.numel() - values.shape[-1]
    return torch.nn.functional.pad(values, (0, missing)) if missing else values
