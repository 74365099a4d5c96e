"""What a network is given, and the one transform that makes it for training and for `act`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.datasets.spec.fields import Window


@dataclass
class TrackTargets:
    """N points of one camera, now and over the next H steps, in the pixels of its frames."""

    xy: Tensor  # float32 (B, 1 + H, N, 2)
    visible: Tensor  # bool (B, 1 + H, N)
    tracked: Tensor  # bool (B, 1 + H, N): False where nothing is known, not even that it is hidden


@dataclass
class Batch:
    """B windows of T observed steps, in the data's own units. `act` gives no actions or tracks."""

    obs: dict[str, Tensor]  # uint8 RGB (B, T, H, W, 3), or float32 (B, T, ...)
    present: dict[str, Tensor]  # bool (B,): False, with zeros in `obs`, if the episode lacks it
    visible: dict[str, Tensor]  # bool (B, T, ...), for each array of image points
    confidence: dict[str, Tensor]  # float32, likewise: a finder's, or else 1 where visible
    embodiment: Tensor  # int64 (B,): which store of a mix
    instruction: np.ndarray  # str (B,)
    action: Tensor  # float32 (B, horizon, A), encoded as `data.actions` says
    action_mask: Tensor  # bool (B, horizon, A): False in padding, and where no action is known
    tracks: dict[str, TrackTargets]  # by camera
    pending: dict[str, dict[str, Tensor]]  # by camera, the matrices left for `augment_on_device`
    # float32 (B, M): what the network kept from its last plan. The first number is how far the
    # task has got, from 0 to 1, or -1 if that is unknown.
    memory: Tensor = field(default_factory=lambda: torch.zeros(0, 1))
    # float32 (B, horizon): a teacher's labels for that number, after each of the next steps.
    progress: Tensor = field(default_factory=lambda: torch.zeros(0, 0))
    # float32 (B, 3) or empty: the centimetres by which the state has the hand off its true place.
    hand_shift: Tensor = field(default_factory=lambda: torch.zeros(0, 3))
    seed: int = 0  # for the network's noise

    def __len__(self) -> int:
        return len(self.embodiment)

    def to(self, device: torch.device, non_blocking: bool = False) -> "Batch":
        return _map(lambda tensors: tensors[0].to(device, non_blocking=non_blocking), [self])

    def pin_memory(self) -> "Batch":
        return _map(lambda tensors: tensors[0].pin_memory(), [self])


def make_batch(
    spec: DataSpec,
    embodiment: int,
    window: Window,
    rng: np.random.Generator | None = None,
    on_device: bool = False,
) -> Batch:
    """Encode the actions, augment, and convert to tensors. It reuses the arrays of `window`.

    Without `rng` it gives evaluation's view of the frames. `on_device` leaves their pixels to
    `augment_on_device`.
    """
    robot = spec.embodiments[embodiment]
    obs = window["obs"] = robot.unwrap(window["obs"])
    size = len(next(iter(obs.values())))
    action, mask = np.zeros((size, 0, 0), np.float32), np.zeros((size, 0, 0), bool)
    if "action" in window:
        # The state as recorded, even if augmentation is about to move it as an image point.
        state = spec.actions.state_of({key: values[:, -1] for key, values in obs.items()})
        action = spec.actions.encode(window["action"], window["previous_action"], state)
        known = window["action_dims"]
        known = np.hstack([known, known[:, spec.actions.embedding.sources]])
        mask = window["action_mask"][..., None] & known[:, None]
    points, sizes = spec.point_maps(embodiment), spec.frame_sizes(embodiment)
    in_view, pending = spec.augmentation(window, sizes, points, rng, on_device)
    visible = {key: np.ones(obs[key].shape[:-1], bool) for key in spec.image_points}
    for key, seen in (*window.get("visible", {}).items(), *in_view.items()):
        visible[key] &= seen
    confidence = {key: seen.astype(np.float32) for key, seen in visible.items()}
    return Batch(
        obs=_tensors(robot.without_parked(obs)),
        present=_tensors(window["present"]),
        visible=_tensors(visible),
        confidence=_tensors(confidence | window.get("confidence", {})),
        embodiment=torch.from_numpy(np.full(size, embodiment)),
        instruction=window.get("instruction", np.full(size, "")),
        action=torch.from_numpy(action),
        action_mask=torch.from_numpy(mask),
        tracks={k: TrackTargets(**_tensors(one)) for k, one in window.get("tracks", {}).items()},
        memory=torch.from_numpy(window.get("memory", np.full((size, 1), -1, np.float32))),
        progress=torch.from_numpy(window.get("progress", np.zeros((size, 0), np.float32))),
        hand_shift=torch.from_numpy(window.get("hand_shift", np.zeros((0, 3), np.float32))),
        pending={camera: _tensors(matrices) for camera, matrices in pending.items()},
    )


def concatenate(batches: Sequence[Batch]) -> Batch:
    return batches[0] if len(batches) == 1 else _map(torch.cat, batches)


def _tensors(arrays: dict[str, np.ndarray]) -> dict[str, Tensor]:
    return {key: torch.from_numpy(values) for key, values in arrays.items()}


def _map(function: Callable[[list[Tensor]], Tensor], trees: Sequence[Any]) -> Any:
    """Apply `function` to the tensors that have the same place in `trees`. Texts are joined."""
    first = trees[0]
    if is_dataclass(first):
        columns = ([getattr(tree, each.name) for tree in trees] for each in fields(first))
        return type(first)(*(_map(function, column) for column in columns))  # type: ignore[misc]
    if isinstance(first, dict):
        return {key: _map(function, [tree[key] for tree in trees]) for key in first}
    if isinstance(first, np.ndarray):
        return np.concatenate(trees)
    return function(list(trees)) if isinstance(first, Tensor) else first
