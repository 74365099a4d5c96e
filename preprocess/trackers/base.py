"""What every point tracker offers."""

from abc import ABC, abstractmethod
from typing import Any, Protocol

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.tracks import Tracks


class Frames(Protocol):
    """uint8 RGB (T, H, W, 3): an array, or a stored clip that decodes only what is indexed."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: Any, /) -> np.ndarray: ...


class Tracker(ABC):
    """Follows points through a clip. Construction is cheap: weights load on first use."""

    @abstractmethod
    def track(self, frames: Frames, queries: np.ndarray) -> Tracks:
        """Follow `queries`, float (N, 3) of frame, x and y, through all of `frames`."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """All that shapes the result, as JSON values and without paths or devices.

        A track set remembers them and refuses tracks made under others.
        """


def checked_queries(frames: Frames, queries: np.ndarray) -> np.ndarray:
    """A float32 copy of `queries`, once they and the frames are known to fit together."""
    if len(frames.shape) != 4 or frames.shape[3] != 3 or 0 in frames.shape:
        raise InputError(f"Frames have shape {frames.shape}. Give uint8 RGB (T, H, W, 3).")
    queries = np.array(queries, np.float32)
    if queries.ndim != 2 or queries.shape[1] != 3:
        raise InputError(f"Queries have shape {queries.shape}. Give (N, 3): frame, x and y.")
    if not np.isfinite(queries).all():
        raise InputError("Queries hold NaN or infinity. Leave those points out.")
    starts = queries[:, 0]
    if (wrong := (starts < 0) | (starts >= len(frames)) | (starts % 1 != 0)).any():
        raise InputError(
            f"Query {wrong.argmax()} is at frame {starts[wrong][0]:g}, but the clip has frames "
            f"0 to {len(frames) - 1}. The columns are frame, x and y, in that order."
        )
    return queries
