"""The `data` section of the config, and what else decides a run's batches."""

from dataclasses import dataclass, field
from typing import Any

from trackpolicy.datasets.loading.action_settings import ActionSettings
from trackpolicy.datasets.loading.pools import Endings
from trackpolicy.datasets.loading.splits import SplitRule
from trackpolicy.datasets.loading.synthesis import Synthesis
from trackpolicy.datasets.spec.augmentation import Augmentation
from trackpolicy.datasets.spec.image_points import ImagePoints
from trackpolicy.datasets.spec.normalization import Normalization
from trackpolicy.datasets.windows.future_tracks import TrackSampling


@dataclass
class DataConfig:
    batch_size: int = 64  # windows for each rank
    workers: int | None = None  # loading processes for each rank; by default none on a CPU
    n_obs_steps: int = 2  # how many steps the policy observes
    horizon: int = 16  # actions in a window, from its first observed step
    horizon_seconds: float | None = None  # sets `horizon` from the data's rate
    pad_before: int | None = None  # how many steps a window may begin before its episode
    pad_after: int | None = None  # likewise after it; by default every step is "now" once
    n_latency_steps: int = 0  # a window's actions begin this many steps later
    stride: int = 1  # the distance between a window's steps
    fps: float | None = None  # the rate to thin every store to
    image_size: Any = "auto"  # auto, null to keep the size, [height, width], or sizes by camera
    auto_size: int = 128  # "auto" shrinks frames to at most the area of a square of this side
    aliases: Any = field(default_factory=dict)  # {the policy's name: the stored name}
    image_points: Any = field(default_factory=dict)  # {KEY: {camera: NAME, extent: [X, Y]}}
    mix: list[Any] = field(default_factory=list)  # more stores: [{store, weight, aliases, tracks}]
    augment_on_device: bool | None = None  # augment on the training device; by default on a GPU
    val_batches: int = 8  # how many fixed batches the validation loss is computed on
    endings: Endings = field(default_factory=Endings)
    synthesis: Synthesis = field(default_factory=Synthesis)
    split: SplitRule = field(default_factory=SplitRule)
    actions: ActionSettings = field(default_factory=ActionSettings)
    tracks: TrackSampling = field(default_factory=TrackSampling)


@dataclass
class DataSettings(DataConfig):
    inputs: list[str] | None = None
    labels: list[str] = field(default_factory=list)  # arrays that only the loss reads
    found_points: dict[str, ImagePoints] = field(default_factory=dict)  # further inputs
    reads_frames: bool = True  # otherwise cameras serve only to find points in
    uses_language: bool = False  # whether each episode's instruction is an input
    video_only: bool = False  # no actions, and of the inputs only the cameras
    normalization: Normalization = field(default_factory=Normalization)
    augmentation: Augmentation = field(default_factory=Augmentation)
