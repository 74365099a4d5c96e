"""TAPNext++ (Apache-2.0), run frame by frame through the `tapnet` package of its authors."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.hashing import file_sha256
from trackpolicy.common.ranks import rank_device
from trackpolicy.datasets.images import resize, resize_points, size_of
from trackpolicy.datasets.tracks import inside
from trackpolicy.points.finder import Clicked, Finder, Follow, Learned
from trackpolicy.points.points import Points

SIZE = (256, 256)  # the network's coordinates, whatever the resolution of its frames
_PATCH = 8  # pixels
_PRECISIONS = ("fp32", "fp16")
_WEIGHTS_URL = "https://storage.googleapis.com/dm-tapnet/tapnextpp/tapnextpp_ckpt.pt"
_INSTALL = (
    "pip install einops torchvision && "
    "pip install --no-deps git+https://github.com/google-deepmind/tapnet.git@c2cbab8"
)


@dataclass(frozen=True)
class Weights:
    file: Path = field(compare=False)  # so that copies share one network
    sha256: str
    options: str  # JSON, for upstream's TAPNext
    device: str | None = None  # by default the rank's GPU, if there is one


@lru_cache(maxsize=1)  # cameras and episodes share it
def load_network(weights: Weights) -> Any:
    import torch

    device = rank_device(weights.device, "device")
    try:
        from tapnet.tapnext.tapnext_torch import TAPNext
    except ImportError as error:
        raise InputError(f"tracker=tapnext needs tapnet ({error}). Run `{_INSTALL}`.") from error
    with torch.random.fork_rng(devices=[]):  # building a model draws its first weights
        network = TAPNext(image_size=SIZE, **json.loads(weights.options))
    try:
        saved = torch.load(weights.file, map_location="cpu", weights_only=True)
        tensors = saved.get("state_dict", saved).items()
        network.load_state_dict({name.removeprefix("tapnext."): w for name, w in tensors})
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(
            f"{weights.file} is not TAPNext's ({error!s:.200}). Get {_WEIGHTS_URL}."
        ) from error
    return network.to(device).eval()


class OnlineTapNext:
    """N points through frames that come one by one."""

    def __init__(
        self, weights: Weights, queries: np.ndarray, resolution: int, precision: str
    ) -> None:
        """`queries` (N, 3) are frame, x and y, in pixels of `SIZE`."""
        import torch

        self._size, self._half = (resolution, resolution), precision == "fp16"
        self._network = load_network(weights)
        self._device = next(self._network.parameters()).device
        # Upstream has y before x, and pixel centres at halves.
        theirs = np.float32(queries[None, :, [0, 2, 1]] + [0, 0.5, 0.5])
        self._given = {"query_points": torch.tensor(theirs, device=self._device)}

    def __call__(self, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From uint8 RGB (H, W, 3): its pixels (N, 2), how likely each is visible, and if it is."""
        import torch

        size = size_of(frame)
        video = torch.tensor(resize(frame, self._size)[None, None], device=self._device) / 127.5 - 1
        with torch.inference_mode(), torch.autocast(self._device.type, torch.float16, self._half):
            yx, _, logits, state = self._network(video, **self._given)
        self._given = {"state": state}
        yx, logits = yx.float().cpu(), logits.float().cpu()
        xy = resize_points(yx[0, 0].numpy()[:, ::-1] - 0.5, SIZE, size).astype(np.float32)
        confidence = logits[0, 0, :, 0].sigmoid().numpy()
        return xy, confidence, (confidence > 0.5) & inside(xy, size)


@dataclass(eq=False)
class TapNextFinder(Finder):
    """Each episode is tracked as if it followed the clicked frames."""

    checkpoint: str | Path | None = None
    device: str | None = None
    options: dict[str, Any] | None = None  # for upstream's TAPNext, if the weights need others
    resolution: int = SIZE[0]  # frames are squashed to a square with this side, in pixels
    precision: str = "fp32"

    uses_gpu = True

    def __post_init__(self) -> None:
        side = self.resolution
        if not isinstance(side, int) or side < _PATCH or side % _PATCH:
            raise InputError(
                f"tracker.resolution={side} must be one multiple of {_PATCH}. Give the side that "
                "the weights were trained at: 256 or 512."
            )
        if self.precision not in _PRECISIONS:
            raise InputError(f"tracker.precision={self.precision}: use {' or '.join(_PRECISIONS)}.")

    @cached_property
    def weights(self) -> Weights:
        if not (self.checkpoint and (file := Path(self.checkpoint).expanduser()).is_file()):
            raise InputError(
                f"Download {_WEIGHTS_URL}, and give its path as tracker.checkpoint=FILE."
            )
        device = rank_device(self.device, "tracker.device")
        options = json.dumps(dict(self.options or {}), sort_keys=True)
        return Weights(file, file_sha256(file), options, device)

    def settings(self) -> dict[str, Any]:
        settings = {"checkpoint_sha256": self.weights.sha256, "options": dict(self.options or {})}
        return settings | self._unless_default("resolution", "precision")

    def _unless_default(self, *names: str) -> dict[str, Any]:
        """Stored tracks are known by their settings, which a default therefore stays out of."""
        return {n: getattr(self, n) for n in names if getattr(self, n) != getattr(type(self), n)}

    def learn(
        self, names: list[str], clicks: Sequence[Clicked], episodes: Sequence[Iterable[np.ndarray]]
    ) -> Learned:
        clicked = [name for _, points in clicks for name in points]
        if len(names) < len(clicked):
            raise InputError(
                f"The point {max(clicked, key=clicked.count)!r} has several clicks, and "
                "tracker=tapnext takes one. Keep the one where it is seen best."
            )
        queries = [
            [number, *resize_points(xy, size_of(frame), SIZE)]
            for number, (frame, points) in enumerate(clicks)
            for xy in points.xy
        ]
        return {
            "frames": np.stack([resize(frame, (self.resolution,) * 2) for frame, _ in clicks]),
            "queries": np.array(queries),  # (N, 3): which of those frames, x and y
            "sha256": self.weights.sha256,
            "options": self.weights.options,
            "tapnext": self.weights.file,
            **self._unless_default("precision"),
        }

    @staticmethod
    def follow(names: list[str], learned: Learned, device: str | None) -> Follow:
        weights = Weights(
            learned["tapnext"], str(learned["sha256"]), str(learned["options"]), device
        )
        resolution = learned["frames"].shape[1]
        precision = str(learned.get("precision", TapNextFinder.precision))
        online, last = OnlineTapNext(weights, learned["queries"], resolution, precision), None
        for frame in learned["frames"]:
            online(frame)

        def find(frame: np.ndarray) -> Points:
            nonlocal last
            xy, confidence, visible = online(frame)
            if last is None:
                size = size_of(frame)
                last = resize_points(learned["queries"][:, 1:], SIZE, size)
            last = np.where(visible[:, None], xy, last)
            return Points(names, last, confidence, visible)

        return find
