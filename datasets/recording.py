"""One episode, of a store or of any source, read through one interface."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import suggest
from trackpolicy.datasets.images import Size
from trackpolicy.datasets.tracks import Segment


class Recording(ABC):
    """T steps. Damage to frames or arrays raises InputError when they are read."""

    id: str
    instruction: str | None
    fps: float | None
    split: str | None
    cameras: list[str]
    keys: list[str]  # the names that `array` takes
    columns: dict[str, list[str]]  # names along the last axis, for the arrays that have them
    metadata: dict[str, Any]
    timestamps: np.ndarray | None  # (T,) seconds: the source's, else steps over `fps`
    track_sets: list[str]  # those from the source, then those from trackers
    known_track_sets: list[str]  # those from the source, such as a projected gripper

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def array(self, key: str) -> np.ndarray:
        """(T, ...)"""

    @abstractmethod
    def frame_size(self, camera: str) -> Size:
        """Height and width."""

    @abstractmethod
    def frames(self, camera: str, indices: Any = None) -> np.ndarray:
        """uint8 RGB (T, H, W, 3), or the frames at `indices`, in any order."""

    @abstractmethod
    def stream(self, camera: str, steps: Sequence[int] | None = None) -> Iterator[np.ndarray]:
        """uint8 RGB (H, W, 3), one at a time: every frame, or those at the rising `steps`."""

    @abstractmethod
    def segments(self, camera: str, name: str | None = None) -> list[Segment]:
        """The segments of set `name`, by default the only one that a tracker made."""

    @property
    def tracker_sets(self) -> list[str]:
        return [name for name in self.track_sets if name not in self.known_track_sets]

    def __repr__(self) -> str:
        contents = f"{len(self)} steps, cameras={self.cameras}, keys={self.keys}"
        return f"{type(self).__name__}({self.id!r}, {contents})"

    def _require(self, kind: str, name: str, names: list[str]) -> None:
        if name not in names:
            raise InputError(f"Episode {self.id} has no {kind} {name!r}. {suggest(name, names)}")


def only_track_set(names: Collection[str]) -> str:
    """The set that is meant where none is named, out of the tracker-made sets `names`."""
    if len(names) == 1:
        return next(iter(names))
    if not names:
        raise InputError("No tracker has run on this store. Prepare it with tracker=klt.")
    raise InputError(
        f"The store has several track sets: {', '.join(names)}. "
        "Name one, with tracks.name=NAME or the `name` argument."
    )
