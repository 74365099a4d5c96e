"""Every key of the config, with its type and its default.

A section that one class consumes is that class. Whoever adds a key or changes a default also
tells migrations/ what older files meant.
"""

from dataclasses import dataclass, field
from typing import Any

from omegaconf import MISSING, BooleanNode, IntegerNode

from trackpolicy.datasets.loading.settings import DataConfig
from trackpolicy.datasets.spec.augmentation import Augmentation
from trackpolicy.datasets.spec.normalization import Normalization
from trackpolicy.datasets.store.encoding import FrameEncoder
from trackpolicy.policy.deploy.limits import LimitSettings
from trackpolicy.policy.optimization import Optimization

# Each has several forms, which the mapping checks itself: see docs/mapping.md.
_MAPPING = (
    *("cameras", "arrays", "shape_meta", "size", "fit", "flip", "swap_channels", "stride", "fps"),
    *("instruction", "shift_actions", "trim_idle", "next_pose"),
)
_EPISODES = (
    *("first", "min_length", "max_length", "include", "exclude", "splits", "instruction"),
    *("having", "metadata"),
)


def _open(**defaults: Any) -> Any:
    """A section to which a file may add keys, such as the options of a `_target_`."""
    return field(default_factory=lambda: dict(defaults))


@dataclass
class TaskConfig:
    name: str = MISSING
    env: Any = None  # a Gymnasium environment for rollouts
    embedded: bool = False  # whether the reader makes its own episodes, and so takes no path
    download: Any = None  # where the source comes from if none is given


@dataclass
class TracksConfig:
    name: str | None = None  # by default the tracker's name
    cameras: Any = None  # by default all
    compact: bool = False  # store new tracks to a sixteenth of a pixel
    seed: int = 0  # of the query points; apart from `seed`, so that all runs share one track set


@dataclass
class PreprocessConfig:
    devices: int | None = None  # ranks to start; by default one for each GPU, else one
    previews: int = 20
    allow_failed: bool = False  # go on without the episodes that failed
    wandb: bool = False  # also log the manifest and the previews to W&B


@dataclass
class PolicyConfig:
    """See docs/policies.md."""

    predicts: str = "actions"  # or tracks, which policy=track_predictor sets
    n_action_steps: int = 8  # executed before the policy looks again
    action_seconds: float | None = None  # sets `n_action_steps` from the data's rate
    ensembling: float | None = None  # a decay such as 0.01: look at every step, and average chunks
    limits: LimitSettings = field(default_factory=LimitSettings)
    tracks: str = "auto"  # auto labels episodes without actions; or none, auxiliary, guided
    track_weight: float = 1.0
    replay: bool = False  # replay warped demonstrations where there are any, and train no network
    predictor: str | None = None  # the exported track predictor that tracks=guided reads
    language: str | None = "auto"  # words, a text model, or auto: words if instructions differ
    detect: list[str] = field(default_factory=list)  # image points that are only training labels
    init: str | None = None  # an exported policy or track predictor to start from
    freeze: list[str] = field(default_factory=list)  # parts that do not train, such as encoder

    # A network's file hands on those of the rest that it reads.
    head: Any = None  # from the group `policy`
    encoder: Any = None  # from the group `encoder`
    width: int = 256
    subtract_background: bool = False  # for fixed cameras: encode a frame minus the usual one
    crop_cm: float | None = None  # and of that, only a square of this side about the hand
    guide_grid: int = 12  # points a side that a predictor is asked about
    tokens: list[str] = field(default_factory=list)  # image points to read as a set; some may hide
    origin: str | None = None  # an input (x, y) to measure image points from
    object: str | None = None  # points on a rigid object that a planar task brings to one place
    object_jitter: float = 0.12  # noise on its pose in training, as a share of its way there
    detector: Any = _open(  # finds `detect`
        _target_="trackpolicy.policy.encoders.detector.PointDetector",
        channels=32,
        depth=5,
        frames_per_step=16,
        label_noise_px=0.2,
    )
    point_encoder: Any = _open(  # reads `tokens`, and predicted tracks
        _target_="trackpolicy.policy.encoders.tokens.PointTokens", width=32, depth=1, heads=4
    )


@dataclass
class CheckpointConfig:
    every_n_steps: int = 500


@dataclass
class EvalConfig:
    checkpoint: str | None = None  # best, last or a file; by default the exported policy
    episodes: int = 50  # 0 turns rollouts off
    first_seed: int = 100_000
    batch_size: int = 50
    stop_at_success: bool = False
    workers: int = 0  # processes that run batches side by side; by default this one does
    suite: Any = None  # several evaluations by name, each with some keys of task.env changed
    videos: int = 4  # rollouts filmed, and held-out episodes plotted
    open_loop: bool | None = None  # compare with held-out actions; by default without a task.env
    allow_targets: Any = field(default_factory=list)  # classes from outside that it may import


@dataclass
class Config:
    source: str | None = None  # the demonstrations; only ever read
    corrections: str | None = None  # rollouts in which a person took over from a policy
    videos: str | None = None  # more clips from the same cameras, with no state or actions
    store: str | None = None  # by default under outputs/stores/, named after source and settings
    run_dir: str | None = None  # by default under outputs/runs/, named after the overrides
    seed: int = 0
    calibration: Any = None  # DROID's camera calibration
    inputs: Any = None  # what the policy reads; by default the cameras and the robot's state
    points: Any = None  # a file of clicks, its content, or auto: the policy reads those points
    rigid_points: bool = False  # they lie on one object, which turns in the picture's plane
    exclude: str | None = None  # a list of episodes to leave out, beside that of `clean`
    dry_run: bool = False  # describe what would be ingested, and write nothing
    shard: Any = None  # I/N: do the I-th of N independent shares of the preparation, from 0

    task: TaskConfig = field(default_factory=TaskConfig)
    reader: Any = _open(_target_="trackpolicy.datasets.sources.open_source", path="${source}")
    mapping: Any = _open(**dict.fromkeys(_MAPPING), episodes=dict.fromkeys(_EPISODES))
    ingest: FrameEncoder = field(default_factory=FrameEncoder)
    tracker: Any = None
    queries: Any = None
    finder: Any = None
    tracks: TracksConfig = field(default_factory=TracksConfig)
    preprocess: PreprocessConfig = field(default_factory=PreprocessConfig)

    data: DataConfig = field(default_factory=DataConfig)
    augment: Augmentation = field(default_factory=Augmentation)
    normalize: Normalization = field(default_factory=Normalization)
    network: Any = None
    policy: PolicyConfig = field(default_factory=PolicyConfig)
    optimizer: Optimization = field(default_factory=Optimization)
    trainer: Any = _open(  # Lightning's Trainer takes any others
        max_steps=IntegerNode(10_000, is_optional=False),
        accelerator="auto",  # cuda if there is one, else cpu
        devices="auto",  # ranks here: every GPU, else one; under torchrun, those that it started
        precision="auto",  # bf16-mixed where the hardware has it, else 32-true
        accumulate_grad_batches=IntegerNode(1, is_optional=False),
        gradient_clip_val=1.0,
        val_check_interval=IntegerNode(1000, is_optional=False),  # in steps
        log_every_n_steps=IntegerNode(50, is_optional=False),
        compile=BooleanNode(False),
    )
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    logger: Any = None
    eval: EvalConfig = field(default_factory=EvalConfig)
