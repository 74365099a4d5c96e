"""What every point tracker offers."""

from abc import ABC, abstractmethod
from typing import Any, Protocol

import numpy as np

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
