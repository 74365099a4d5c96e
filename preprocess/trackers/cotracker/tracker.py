"""The two trackers: their options, their checks, and what they do when memory runs out."""

import logging
import math
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from trackpolicy.common.checks import check_fields
from trackpolicy.common.errors import InputError
from trackpolicy.common.ranks import rank_device
from trackpolicy.datasets.images import Size, as_size
from trackpolicy.datasets.tracks import Tracks, inside
from trackpolicy.preprocess.trackers.base import Frames, Tracker, checked_queries

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from trackpolicy.preprocess.trackers.cotracker.network import CoTrackerNetwork

log = logging.getLogger(__name__)

# Tokens worked on at once: few enough for a CPU's cache, and enough to keep a GPU busy.
_CHUNK = {"cpu": 2048, "cuda": 131072}
_FEWEST_POINTS = 64  # the model adds as many virtual tracks, so fewer would save little
_SHORTEST_WINDOW = 16
_OUT_OF_MEMORY = (
    "out of memory",
    "allocate memory",
    "not enough memory",
    "alloc_failed",
    "bad_alloc",
)


class _BatchSizes(NamedTuple):
    """How much is taken on at once. The chunk alone has no effect on the tracks."""

    window: int
    points: int
    chunk: int

    def smaller(self) -> "_BatchSizes | None":
        """The next thing to try, giving up first what matters least."""
        if self.chunk > _CHUNK["cpu"]:
            return self._replace(chunk=_CHUNK["cpu"])
        # Frames go first, down to about the 60 that the offline model was trained on.
        can_split_points = self.points > _FEWEST_POINTS
        if self.window > (64 if can_split_points else _SHORTEST_WINDOW):
            return self._replace(window=math.ceil(self.window / 2))
        return self._replace(points=math.ceil(self.points / 2)) if can_split_points else None


@dataclass(eq=False)
class _CoTracker3(Tracker):
    """What the offline and the online tracker share. docs/cotracker.md explains the options."""

    kind: ClassVar[str]

    checkpoint: str | Path | None = None
    _: KW_ONLY
    precision: str = "auto"
    resolution: Size = (384, 512)
    iterations: int = 6
    support_grid: bool = False
    point_batch: int = 2048
    device: str | None = None
    fused: bool = False
    compile: bool = False
    # The sizes that the last call of `track` ended up using, which shape its result.
    last_run: dict[str, int] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if self.precision not in ("auto", "bf16", "fp32"):
            raise InputError(f"tracker.precision={self.precision}: use bf16 or fp32, or auto.")
        self.resolution = as_size(self.resolution)
        if any(side % 32 for side in self.resolution):
            raise InputError(f"tracker.resolution={list(self.resolution)} needs multiples of 32.")
        check_fields(self, "tracker.", iterations=1, point_batch=1, window=2)

    def settings(self) -> dict[str, Any]:
        # Here, so that a wrong device stops the run before any work.
        if self._choose_device().type != "cuda" and self.fused:
            raise InputError("tracker.fused=true needs a CUDA device. Leave it out.")
        return {
            "model": f"cotracker3_{self.kind}",
            "checkpoint_sha256": self._weights[1],
            "precision": self._precision,
            "resolution": list(self.resolution),
            "iterations": self.iterations,
            "support_grid": self.support_grid,
            "point_batch": self.point_batch,
        }

    def track(self, frames: Frames, queries: np.ndarray) -> Tracks:
        import torch

        self.last_run = {}
        queries = checked_queries(frames, queries)
        if not len(queries):
            xy = np.zeros((len(frames), 0, 2), np.float32)
            return Tracks(xy, np.zeros(xy.shape[:2], bool))
        network, points = self._network, _even_share(len(queries), self.point_batch)
        sizes, retries = _BatchSizes(self._window(len(frames)), points, network.chunk), 0
        while True:
            self.last_run = {
                "window": sizes.window,
                "point_batch": sizes.points,
                "retries": retries,
            }
            try:
                return self._track(replace(network, chunk=sizes.chunk), frames, queries, sizes)
            except (MemoryError, RuntimeError) as error:
                if not _is_out_of_memory(error):
                    raise
            # Only out here has the traceback let go of the failed attempt's tensors.
            torch.cuda.empty_cache()
            problem = (
                f"CoTracker3 ran out of memory on {network.device} with {sizes.window} frames "
                f"by {sizes.points} points at a time"
            )
            if (smaller := sizes.smaller()) is None:
                raise MemoryError(
                    f"{problem}, and cannot use less. Free some memory, or run fewer ranks on it."
                )
            log.warning("%s. Trying again in smaller pieces.", problem)
            sizes, retries = smaller, retries + 1

    def _track(
        self, network: "CoTrackerNetwork", frames: Frames, queries: np.ndarray, sizes: _BatchSizes
    ) -> Tracks:
        import torch

        from trackpolicy.preprocess.trackers.cotracker.layers import full_fp32

        size = (frames.shape[1], frames.shape[2])
        scale = network.cells_per_pixel(size)
        starts = torch.from_numpy(queries[:, 0]).long()
        origin = torch.from_numpy(queries[:, 1:]) * scale
        xy = np.empty((len(frames), len(queries), 2), np.float32)
        visible = np.empty((len(frames), len(queries)), bool)
        batches = math.ceil(len(queries) / sizes.points)
        with (
            torch.inference_mode(),
            torch.autocast(network.device.type, enabled=False),
            full_fp32(),
        ):
            # Interleaved, so that each batch spans the scene as the whole set does.
            for batch in (slice(first, None, batches) for first in range(batches)):
                cells, seen = self._sweep(
                    network, frames, starts[batch], origin[batch], sizes.window
                )
                xy[:, batch] = (cells / scale).transpose(0, 1).numpy()
                visible[:, batch] = seen.T.numpy()
        visible[starts.numpy(), np.arange(len(queries))] &= inside(queries[:, 1:], size)
        return Tracks(xy, visible)

    @abstractmethod
    def _window(self, length: int) -> int:
        """The frames seen at once in a clip of `length`, while memory lasts."""

    @abstractmethod
    def _sweep(
        self,
        network: "CoTrackerNetwork",
        frames: Frames,
        starts: "Tensor",
        origin: "Tensor",
        window: int,
    ) -> tuple["Tensor", "Tensor"]:
        """Track one batch of points, in the terms of `sweeps`."""

    @property
    def _precision(self) -> str:
        """bf16 must be asked for: its accuracy with the released weights is unknown."""
        return "fp32" if self.precision == "auto" else self.precision

    @cached_property
    def _weights(self) -> tuple[Any, str]:
        from trackpolicy.preprocess.trackers.cotracker import weights

        path = None if self.checkpoint is None else Path(self.checkpoint).expanduser()
        return weights.load(self.kind, path)

    @cached_property
    def _network(self) -> "CoTrackerNetwork":
        import torch

        from trackpolicy.preprocess.trackers.cotracker.layers import adapt
        from trackpolicy.preprocess.trackers.cotracker.network import CoTrackerNetwork

        model, device = self._weights[0], self._choose_device()
        dtype = torch.bfloat16 if self._precision == "bf16" else torch.float32
        try:
            adapt(model, device, dtype)
        except RuntimeError as error:
            if not _is_out_of_memory(error):
                raise
            raise MemoryError(
                f"{device} has no room for CoTracker3's weights. Free some."
            ) from None
        chunk = _CHUNK[device.type]
        return CoTrackerNetwork(
            model, device, dtype, self.resolution, self.iterations, chunk, self.fused, self.compile
        )

    def _choose_device(self) -> "torch.device":
        import torch

        device = torch.device(rank_device(self.device, "tracker.device"))
        if device.type not in _CHUNK:
            raise InputError(
                f"CoTracker3 does not run on tracker.device={device}. Use cpu or cuda."
            )
        return device


@dataclass(eq=False, kw_only=True)
class CoTracker(_CoTracker3):
    """CoTracker3's offline model, which sees up to `window` frames at once.

    Before its query a point is not visible, unless `backward` tracks it there too.
    """

    kind = "offline"

    support_grid: bool = True
    backward: bool = False
    window: int = 512
    _feature_cache: dict[bytes, Any] = field(default_factory=dict, init=False, repr=False)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"backward": self.backward, "window": self.window}

    def _window(self, length: int) -> int:
        return _even_share(length, self.window)

    def _sweep(
        self,
        network: "CoTrackerNetwork",
        frames: Frames,
        starts: "Tensor",
        origin: "Tensor",
        window: int,
    ) -> tuple["Tensor", "Tensor"]:
        from trackpolicy.preprocess.trackers.cotracker.sweeps import sweep_offline

        return sweep_offline(
            network,
            frames,
            starts,
            origin,
            self.support_grid,
            window,
            self.backward,
            self._feature_cache,
        )


class CoTrackerOnline(_CoTracker3):
    """CoTracker3's online model, which streams. Before its query a point is not visible."""

    kind = "online"

    def _window(self, length: int) -> int:
        return _SHORTEST_WINDOW

    def _sweep(
        self,
        network: "CoTrackerNetwork",
        frames: Frames,
        starts: "Tensor",
        origin: "Tensor",
        window: int,
    ) -> tuple["Tensor", "Tensor"]:
        from trackpolicy.preprocess.trackers.cotracker.sweeps import sweep_online

        return sweep_online(network, frames, starts, origin, self.support_grid)


def _even_share(total: int, limit: int) -> int:
    """The largest part, when `total` is cut into the fewest equal parts of at most `limit`."""
    return math.ceil(total / math.ceil(total / limit))


def _is_out_of_memory(error: Exception) -> bool:
    """Only CUDA's allocator has a type for it. The CPU's and the libraries' have only words."""
    return isinstance(error, MemoryError) or any(s in str(error).lower() for s in _OUT_OF_MEMORY)
