"""TAPNext++ (Apache-2.0), run frame by frame through the `tapnet` package of its authors."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.ranks import current_ranks
from trackpolicy.datasets.images import resize
from trackpolicy.datasets.tracks import Tracks, inside
from trackpolicy.preprocess.trackers.base import Frames, Tracker, checked_queries

_SIDE = 256  # frames are squashed to this
_WEIGHTS = "https://storage.googleapis.com/dm-tapnet/tapnextpp/tapnextpp_ckpt.pt"
_INSTALL = (
    "pip install einops torchvision && "
    "pip install --no-deps git+https://github.com/google-deepmind/tapnet.git@c2cbab8"
)


@dataclass(eq=False)
class TapNext(Tracker):
    """Causal, and constant in memory. Points affect each other, and none is tracked backwards."""

    checkpoint: str | Path | None = None
    device: str | None = None
    options: dict[str, Any] | None = None  # for upstream's TAPNext, if the weights need others

    def settings(self) -> dict[str, Any]:
        _ = self._model  # so that a fault stops the run before any work
        with self._file.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return {"name": "tapnext", "checkpoint_sha256": digest, "options": dict(self.options or {})}

    def track(self, frames: Frames, queries: np.ndarray) -> Tracks:
        import torch

        queries, size = checked_queries(frames, queries), (frames.shape[1], frames.shape[2])
        xy = np.tile(queries[:, 1:], (len(frames), 1, 1))
        visible = np.zeros(xy.shape[:2], bool)
        # Upstream has y before x, and pixel centres at halves.
        scale, device = _SIDE / np.array(size, np.float32), next(self._model.parameters()).device
        theirs = np.column_stack([queries[:, 0], (queries[:, :0:-1] + 0.5) * scale])
        given = {"query_points": torch.from_numpy(theirs[None]).to(device)}
        for step in range(len(frames) if len(queries) else 0):
            frame = torch.tensor(resize(frames[step], (_SIDE, _SIDE)), device=device)
            with torch.inference_mode():
                yx, _, logits, state = self._model(frame[None, None] / 127.5 - 1, **given)
            given, begun = {"state": state}, queries[:, 0] <= step
            xy[step, begun] = (yx[0, 0].cpu().numpy() / scale - 0.5)[begun, ::-1]
            visible[step] = begun & (logits[0, 0, :, 0] > 0).cpu().numpy()
        return Tracks(xy, visible & inside(xy, size))

    @property
    def _file(self) -> Path:
        if not (self.checkpoint and (file := Path(self.checkpoint).expanduser()).is_file()):
            raise InputError(f"Download {_WEIGHTS}, and give its path as tracker.checkpoint=FILE.")
        return file

    @cached_property
    def _model(self) -> Any:
        import torch

        try:
            from tapnet.tapnext.tapnext_torch import TAPNext
        except ImportError as error:
            raise InputError(
                f"tracker=tapnext needs tapnet ({error}). Run `{_INSTALL}`."
            ) from error
        file, gpus = self._file, torch.cuda.device_count()
        with torch.random.fork_rng(devices=[]):  # building a model draws its first weights
            model = TAPNext(image_size=(_SIDE, _SIDE), **self.options or {})
        try:
            saved = torch.load(file, map_location="cpu", weights_only=True)
            weights = saved.get("state_dict", saved).items()
            model.load_state_dict({name.removeprefix("tapnext."): w for name, w in weights})
        except Exception as error:  # a damaged pickle can raise anything
            raise InputError(
                f"{file} is not TAPNext's ({error!s:.200}). Get {_WEIGHTS}."
            ) from error
        own = f"cuda:{current_ranks().local_rank % gpus}" if gpus else "cpu"
        return model.to(self.device or own).eval()
