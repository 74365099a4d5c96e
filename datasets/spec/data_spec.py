"""All that a policy must know about its data. It travels with checkpoints and exports."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from trackpolicy.datasets.images import Size
from trackpolicy.datasets.spec.actions import ActionSpace
from trackpolicy.datasets.spec.arrays import Array
from trackpolicy.datasets.spec.augmentation import Augmentation
from trackpolicy.datasets.spec.fields import Fields
from trackpolicy.datasets.spec.hand_cameras import HandCameras
from trackpolicy.datasets.spec.image_points import ImagePoints
from trackpolicy.datasets.spec.normalization import Affine, Normalization, Statistics
from trackpolicy.datasets.spec.schema import Schema
from trackpolicy.datasets.spec.states import StateSpace


@dataclass(frozen=True)
class Embodiment:
    """One store's side of the data, under the names that the policy uses."""

    schema: Schema  # shapes, column names, and how ingest changed the frames
    statistics: Statistics
    states: dict[str, StateSpace] = field(default_factory=dict)  # inputs that need one
    grippers: list[int] = field(default_factory=list)  # these two are dimensions of the action
    velocities: list[int] = field(default_factory=list)

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Embodiment":
        states = {key: StateSpace.from_json(each) for key, each in values["states"].items()}
        return replace(cls(**values), schema=Schema.from_json(values["schema"]), states=states)

    def unwrap(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """With one spelling for each rotation of the state."""
        own = self.states
        return {key: own[key].unwrap(v) if key in own else v for key, v in inputs.items()}

    def without_parked(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        own = self.states
        return {key: own[key].without_parked(v) if key in own else v for key, v in inputs.items()}


@dataclass(frozen=True)
class DataSpec:
    fields: Fields  # inputs and labels, and the size of an encoded action
    inputs: list[str]  # the fields that the policy reads; the others are only training labels
    embodiments: list[Embodiment]  # one for each store
    n_obs_steps: int
    horizon: int
    n_latency_steps: int
    fps: float | None
    actions: ActionSpace
    normalization: Normalization
    augmentation: Augmentation
    image_points: dict[str, ImagePoints]
    track_horizon: int  # 0 without track targets
    uses_language: bool = False  # whether each episode's instruction is an input too
    has_progress: bool = False  # whether training batches tell how far the task has got
    hand: HandCameras | None = None  # if the policy reads crops about it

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
            "embodiments": [Embodiment.from_json(each) for each in spec["embodiments"]],
            "actions": ActionSpace.from_json(spec["actions"]),
            "normalization": Normalization(**spec["normalization"]),
            "augmentation": Augmentation(**spec["augmentation"]),
            "image_points": {key: ImagePoints(**p) for key, p in spec["image_points"].items()},
            "hand": HandCameras(**spec["hand"]) if spec.get("hand") else None,
        }
        return cls(**spec | parsed)

    @property
    def recorded(self) -> Fields:
        """With the size of an action before it is encoded."""
        appended = len(self.actions.embedding.sources)
        return replace(self.fields, action_size=self.fields.action_size - appended)

    @property
    def found_points(self) -> dict[str, ImagePoints]:
        """The inputs that a finder gives."""
        return {key: points for key, points in self.image_points.items() if points.names}

    @property
    def has_actions(self) -> bool:
        """False for the data of a track predictor."""
        return self.fields.action_size > 0

    def frame_sizes(self, embodiment: int) -> dict[str, Size]:
        """As each camera's frames are loaded, or as they are stored if only its points are."""
        stored = self.embodiments[embodiment].schema.cameras
        owners = [p.camera for p in self.image_points.values() if p.follows_frames]
        unread = [name for name in owners if name in stored and name not in self.fields.cameras]
        return self.fields.cameras | {name: stored[name].size for name in unread}

    def point_maps(self, embodiment: int) -> dict[str, tuple[str, Affine]]:
        """For image points: their camera, and the map to the pixels of `frame_sizes`."""
        stored, sizes = self.embodiments[embodiment].schema.cameras, self.frame_sizes(embodiment)
        return {
            key: (p.camera, p.to_pixels(sizes[p.camera], stored[p.camera].size))
            for key, p in self.image_points.items()
            if p.camera in stored and p.follows_frames
        }
