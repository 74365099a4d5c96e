"""TAPNext++ (Apache-2.0), run frame by frame through the `tapnet` package of its authors."""

import json
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.hashing import file_sha256
from trackpolicy.common.ranks import current_ranks
from trackpolicy.datasets.images import resize, resize_points
from trackpolicy.datasets.points.finder import Points
from trackpolicy.datasets.tracks import inside

SIZE = (256, 256)  # frames are squashed to this
WEIGHTS_URL = "https://storage.googleapis.com/dm-tapnet/tapnextpp/tapnextpp_ckpt.pt"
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

    def verify(self) -> None:
        if not self.file.is_file() or digest(self.file) != self.sha256:
            raise InputError(f"{self.file} is damaged or missing. Restore a copy.")


def digest(file: Path) -> str:
    """A gigabyte takes seconds, so it is read again only when it has changed."""
    return _digest(file.resolve(), file.stat().st_ctime_ns)


@lru_cache
def _digest(file: Path, changed_ns: int) -> str:
    return file_sha256(file)


@lru_cache(maxsize=1)  # cameras and episodes share it
def load_network(weights: Weights) -> Any:
    import torch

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
            f"{weights.file} is not TAPNext's ({error!s:.200}). Get {WEIGHTS_URL}."
        ) from error
    gpus = torch.cuda.device_count()
    own = f"cuda:{current_ranks().local_rank % gpus}" if gpus else "cpu"
    return network.to(weights.device or own).eval()


class Pass:
    """N points through frames that come one by one."""

    def __init__(self, weights: Weights, queries: np.ndarray) -> None:
        """`queries` (N, 3) are frame, x and y, in pixels of `SIZE`."""
        import torch

        self._network = load_network(weights)
        self._device = next(self._network.parameters()).device
        # Upstream has y before x, and pixel centres at halves.
        theirs = np.float32(queries[None, :, [0, 2, 1]] + [0, 0.5, 0.5])
        self._given = {"query_points": torch.tensor(theirs, device=self._device)}

    def __call__(self, frame: np.ndarray) -> Points:
        """From uint8 RGB (H, W, 3). The confidence is the probability of being visible."""
        import torch

        size = (frame.shape[0], frame.shape[1])
        video = torch.tensor(resize(frame, SIZE)[None, None], device=self._device) / 127.5 - 1
        with torch.inference_mode():
            yx, _, logits, state = self._network(video, **self._given)
        self._given = {"state": state}
        xy = resize_points(yx[0, 0].cpu().numpy()[:, ::-1] - 0.5, SIZE, size).astype(np.float32)
        confidence = logits[0, 0, :, 0].sigmoid().cpu().numpy()
        return Points(xy, confidence, (confidence > 0.5) & inside(xy, size))


@dataclass(frozen=True)
class TapNextModel:
    """N points of one camera. Each episode is tracked as if it followed their clicked frames."""

    names: list[str]
    frames: np.ndarray  # uint8 (K, *SIZE, 3)
    queries: np.ndarray  # (N, 3): which of those, x and y
    weights: Weights

    def finder(self) -> "TapNextFinder":
        return TapNextFinder(self)

    def arrays(self) -> dict[str, Any]:
        weights = {"sha256": self.weights.sha256, "options": self.weights.options}
        return {"names": self.names, "frames": self.frames, "queries": self.queries, **weights}


class TapNextFinder:
    def __init__(self, model: TapNextModel) -> None:
        self._pass, self._clicked = Pass(model.weights, model.queries), model.queries[:, 1:]
        self._last: np.ndarray | None = None
        for frame in model.frames:
            self._pass(frame)

    def __call__(self, frame: np.ndarray) -> Points:
        found = self._pass(frame)
        if self._last is None:
            self._last = resize_points(self._clicked, SIZE, (frame.shape[0], frame.shape[1]))
        self._last = np.where(found.visible[:, None], found.xy, self._last).astype(np.float32)
        return found._replace(xy=self._last)
