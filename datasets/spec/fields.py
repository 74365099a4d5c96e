"""The names and shapes of what a window holds, worked out from the stores that feed it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import suggest
from trackpolicy.datasets.images import Size, as_size, same_aspect
from trackpolicy.datasets.spec.schema import CameraSchema, Schema

ACTION = "action"
INSTRUCTION = "instruction"
# True at the steps where a person took over from a policy. LeRobot has both names.
INTERVENTIONS = ("intervention", "complementary_info.is_intervention")


class Window(TypedDict, total=False):
    """B windows as NumPy arrays. Steps outside an episode repeat its first or last one."""

    obs: dict[str, np.ndarray]  # uint8 (B, n_obs_steps, H, W, 3) or float32 (B, n_obs_steps, ...)
    obs_mask: np.ndarray  # bool (B, n_obs_steps): False in padding
    present: dict[str, np.ndarray]  # bool (B,): False, with zeros in `obs`, if the episode lacks it
    visible: dict[str, np.ndarray]  # bool (B, n_obs_steps, ...), for image points that may hide
    confidence: dict[str, np.ndarray]  # float32, likewise
    instruction: np.ndarray  # str (B,)
    action: np.ndarray  # float32 (B, horizon, A), from the window's step `n_latency_steps` on
    action_mask: np.ndarray  # bool (B, horizon): False in padding, and without actions
    action_dims: np.ndarray  # bool (B, A): False for dimensions that the episode lacks
    previous_action: np.ndarray  # float32 (B, A): the step before `action`
    memory: np.ndarray  # these three are as in Batch
    progress: np.ndarray
    hand_shift: np.ndarray
    tracks: dict[str, dict[str, np.ndarray]]  # by camera: see FutureTracks


@dataclass(frozen=True)
class Fields:
    """Shapes of one step. Where stores differ, vectors take the greatest length."""

    cameras: dict[str, Size] = field(default_factory=dict)
    arrays: dict[str, tuple[int, ...]] = field(default_factory=dict)
    action_size: int = 0

    @classmethod
    def of(
        cls,
        schemas: Sequence[Schema],
        keys: Iterable[str] | None = None,
        image_size: Any = None,
        auto_size: int = 128,
    ) -> "Fields":
        """`keys` defaults to every camera and numeric array.

        `image_size` is None for the stored size, "auto" for the same proportions in at most
        `auto_size` squared pixels, [height, width], or one of those for each camera.
        """
        cameras: dict[str, list[CameraSchema]] = {}
        arrays: dict[str, list[tuple[int, ...]]] = {}
        for schema in schemas:
            for name, camera in schema.cameras.items():
                cameras.setdefault(name, []).append(camera)
            for key, array in schema.arrays.items():
                if array.dtype != "str":
                    arrays.setdefault(key, []).append(array.shape)
        action_size = max(map(math.prod, arrays.pop(ACTION, [(0,)])))
        keys = [*cameras, *arrays] if keys is None else list(keys)
        for key in keys:
            if key not in cameras and key not in arrays:
                raise InputError(
                    f"The store has no camera or numeric observation {key!r}. "
                    + suggest(key, [*cameras, *arrays])
                )
        for name in image_size if isinstance(image_size, Mapping) else ():
            if name not in cameras:
                raise InputError(f"image_size names no camera {name!r}. {suggest(name, cameras)}")
        return cls(
            {
                key: _size(key, cameras[key], image_size, auto_size)
                for key in keys
                if key in cameras
            },
            {key: _shape(key, arrays[key]) for key in keys if key not in cameras},
            action_size,
        )


def _size(camera: str, schemas: list[CameraSchema], wanted: Any, auto_size: int) -> Size:
    ratios = [each.transform.aspect_ratio(each.source_size) for each in schemas]
    if not same_aspect(min(ratios), max(ratios)):
        raise InputError(
            f"Camera {camera!r} has aspect ratios from {min(ratios):.2f} to {max(ratios):.2f}, so "
            "one size would stretch some episodes more than others. Ingest them all with "
            "'mapping.size=[H,W]' mapping.fit=cover, which crops them alike, or drop the odd ones "
            "with `trackpolicy clean`."
        )
    stored = [each.size for each in schemas]
    if isinstance(wanted, Mapping):
        wanted = wanted.get(camera)
    if wanted == "auto":
        scale = min(1.0, math.sqrt(auto_size**2 / math.prod(stored[0])))
        return max(1, round(stored[0][0] * scale)), max(1, round(stored[0][1] * scale))
    if wanted is not None:
        return as_size(wanted)
    if len(set(stored)) > 1:
        raise InputError(
            f"Camera {camera!r} has frames of sizes {sorted(set(stored))}, which cannot share a "
            "batch. Set image_size."
        )
    return stored[0]


def _shape(key: str, stored: list[tuple[int, ...]]) -> tuple[int, ...]:
    if len(set(stored)) == 1:
        return stored[0]
    if any(len(shape) > 1 for shape in stored):
        raise InputError(
            f"Array {key!r} has shapes {sorted(set(stored))}, which cannot share a batch. "
            "Leave it out of `inputs`."
        )
    return (max(map(math.prod, stored)),)
