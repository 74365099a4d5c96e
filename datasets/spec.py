"""All that a policy must know about its data. It travels with checkpoints and exports."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trackpolicy.datasets.action_space import ActionSpace
from trackpolicy.datasets.augment import Augmentation, ImagePoints
from trackpolicy.datasets.fields import Fields
from trackpolicy.datasets.normalize import Normalization
from trackpolicy.datasets.statistics import Statistics
from trackpolicy.datasets.store.schema import Schema


@dataclass(frozen=True)
class Robot:
    """One store's side of the data, under the names that the policy uses."""

    schema: Schema  # shapes, column names, and how ingest changed the frames
    statistics: Statistics


@dataclass(frozen=True)
class DataSpec:
    fields: Fields  # inputs and labels
    inputs: list[str]  # the fields that the policy reads; the others are only training labels
    robots: list[Robot]  # one for each store
    n_obs_steps: int
    horizon: int
    n_latency_steps: int
    fps: float | None
    actions: ActionSpace
    normalization: Normalization
    augmentation: Augmentation
    image_points: dict[str, ImagePoints]
    track_horizon: int  # 0 without track targets
    instructed: bool = False  # whether each episode's instruction is an input too
    known_points: list[str] = field(default_factory=list)  # arrays that are the source's track sets

    @classmethod
    def from_json(cls, spec: dict[str, Any]) -> "DataSpec":
        """The inverse of `dataclasses.asdict`."""
        fields = spec["fields"]
        parsed: dict[str, Any] = {
            "fields": Fields(
                {name: tuple(size) for name, size in fields["cameras"].items()},
                {key: tuple(shape) for key, shape in fields["arrays"].items()},
                fields["action_size"],
            ),
            "robots": [
                Robot(Schema.from_json(r["schema"]), r["statistics"]) for r in spec["robots"]
            ],
            "actions": ActionSpace(**spec["actions"]),
            "normalization": Normalization(**spec["normalization"]),
            "augmentation": Augmentation(**spec["augmentation"]),
            "image_points": {key: ImagePoints(**p) for key, p in spec["image_points"].items()},
        }
        return cls(**spec | parsed)

    def point_scales(self, robot: int) -> dict[str, tuple[str, np.ndarray, np.ndarray]]:
        """For each array of image points: its camera, and the scale and offset to loaded pixels."""
        stored = self.robots[robot].schema.cameras
        return {
            key: (
                p.camera,
                *p.pixels_per_unit(self.fields.cameras[p.camera], stored[p.camera].size),
            )
            for key, p in self.image_points.items()
            if p.camera in stored and p.camera in self.fields.cameras
        }
