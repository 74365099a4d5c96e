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
from trackpolicy.points.geometry.robot import Robot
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
    name: str = MISSING  # the task's name, which its file sets
    env: Any = None  # a Gymnasium environment for rollouts
    embedded: bool = False  # whether the reader makes its own episodes, and so takes no path
    download: Any = None  # where the source comes from if none is given


@dataclass
class TracksConfig:
    name: str | None = None  # the track set's name; by default the tracker's
    cameras: Any = None  # the cameras to track; by default all
    compact: bool = False  # store new tracks to a sixteenth of a pixel
    seed: int = 0  # for the query points; separate from `seed`, so that runs share a track set


@dataclass
class PreprocessConfig:
    devices: int | None = None  # ranks to start; by default one for each GPU, else one
    previews: int = 20  # how many episodes get a video of their tracks
    allow_failed: bool = False  # go on without the episodes that failed
    wandb: bool = False  # also log the manifest and the previews to W&B


@dataclass
class PolicyConfig:
    """See docs/policies.md."""

    predicts: str = "actions"  # or tracks, which policy=track_predictor sets
    n_action_steps: int = 8  # how many actions of a chunk are executed before planning again
    action_seconds: float | None = None  # sets `n_action_steps` from the data's rate
    ensembling: float | None = None  # a decay such as 0.01: look at every step, and average chunks
    limits: LimitSettings = field(default_factory=LimitSettings)
    tracks: str = "auto"  # auto labels episodes without actions; or none, auxiliary, guided
    track_weight: float = 1.0  # the weight of the auxiliary loss
    replay: bool = False  # replay warped demonstrations where there are any, and train no network
    predictor: str | None = None  # the exported track predictor that tracks=guided reads
    language: str | None = "auto"  # words, a text model, or auto: words if instructions differ
    detect: list[str] = field(default_factory=list)  # image points that are only training labels
    init: str | None = None  # an exported policy or track predictor to start from
    freeze: list[str] = field(default_factory=list)  # parts that do not train, such as encoder

    # A network's file hands on those of the rest that it reads.
    head: Any = None  # from the group `policy`
    encoder: Any = None  # from the group `encoder`
    width: int = 256  # the width of the network's hidden layers
    subtract_background: bool = False  # encode each frame minus the static background
    crop_cm: float | None = None  # encode only a square of this side, centred on the hand
    guide_grid: int = 12  # the side of the grid of points at which a predictor is queried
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
    every_n_steps: int = 500  # how often last.ckpt is written


@dataclass
class EvalConfig:
    checkpoint: str | None = None  # best, last or a file; by default the exported policy
    episodes: int = 50  # how many rollouts; 0 skips the evaluation after training
    first_seed: int = 100_000  # the seed of the first rollout; the others count up from it
    batch_size: int = 50  # how many rollouts run side by side
    stop_at_success: bool = False  # end a rollout as soon as it succeeds
    workers: int = 0  # processes that run batches side by side; by default this one does
    suite: Any = None  # several evaluations by name, each with some keys of task.env changed
    videos: int = 4  # rollouts filmed, and held-out episodes plotted
    open_loop: bool | None = None  # compare with held-out actions; by default without a task.env
    allow_targets: Any = field(default_factory=list)  # classes from outside that it may import


@dataclass
class Config:
    source: str | None = None  # the path of the recordings, which are never changed
    corrections: str | None = None  # rollouts in which a person took over from a policy
    videos: str | None = None  # more videos from the same cameras, with no state or actions
    store: str | None = None  # by default under outputs/stores/, named after source and settings
    run_dir: str | None = None  # by default under outputs/runs/, named after the overrides
    seed: int = 0  # for the initial weights, the order of samples, augmentation and noise
    calibration: Any = None  # DROID's camera calibration
    inputs: Any = None  # what the policy reads; by default the cameras and the robot's state
    points: Any = None  # a points file, its content, or auto; the policy reads those points
    rigid_points: bool = False  # the points lie on one object that turns in the image plane
    exclude: str | None = None  # a JSON file of more episodes to leave out
    dry_run: bool = False  # describe what would be ingested, and write nothing
    shard: Any = None  # I/N does part I of N of the preparation, counted from 0

    task: TaskConfig = field(default_factory=TaskConfig)
    robot: Robot = field(default_factory=Robot)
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
