"""What every reader offers: a cheap list of episodes, and one episode by id."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import simplejpeg

from trackpolicy.common.hashing import stable_hash
from trackpolicy.datasets.images import FrameTransform, decode_jpeg
from trackpolicy.datasets.limits import check_frame_size
from trackpolicy.datasets.sources.mirror import file_version
from trackpolicy.datasets.tracks import Segment


class EpisodeRef(NamedTuple):
    """An episode as the listing knows it.

    `id` does not depend on where the source is mounted. `stamp` changes whenever the episode, or
    a reason to skip it, may have. A false alarm costs one more read, since ingest then compares
    contents and keeps an equal episode with its tracks.
    """

    id: str
    stamp: str
    length: int | None = None  # steps, where the listing knows them


@dataclass
class Camera:
    """One camera's frames, streamed so that an episode never has to fit in memory."""

    # Each call starts a new pass. A frame is uint8 (H, W, 3) or the bytes of an RGB JPEG.
    read: Callable[[], Iterable[np.ndarray | bytes]]
    transform: FrameTransform = field(default_factory=FrameTransform)  # applied by ingest

    def frames(self) -> Iterator[np.ndarray]:
        """The frames decoded and transformed: uint8 RGB (H, W, 3)."""
        for index, frame in enumerate(self.read()):
            if isinstance(frame, bytes):
                height, width, *_ = simplejpeg.decode_jpeg_header(frame)
                check_frame_size(height, width, f"The JPEG of frame {index}")
                frame = decode_jpeg(frame)
            yield self.transform(frame)


@dataclass
class SourceEpisode:
    """One episode of T steps. Every camera and array has exactly one entry a step."""

    length: int
    cameras: dict[str, Camera] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # (T, ...), numeric or str
    columns: dict[str, list[str]] = field(default_factory=dict)  # names along an array's last axis
    instruction: str | None = None
    fps: float | None = None
    timestamps: np.ndarray | None = None  # (T,), seconds
    split: str | None = None  # the source's own, such as "train" or "val"
    metadata: dict[str, Any] = field(default_factory=dict)  # JSON values
    # Known positions by set name and camera, in the pixels that `Camera.read` gives.
    tracks: dict[str, dict[str, list[Segment]]] = field(default_factory=dict)


class Source(ABC):
    """A data set in some lab's format. It is only ever read."""

    format: str  # a short name, such as "replay_buffer"

    @abstractmethod
    def episodes(self) -> list[EpisodeRef]:
        """Every episode, in the source's order, without reading frames."""

    @abstractmethod
    def load(self, episode_id: str) -> SourceEpisode:
        """Raises InputError if the episode is damaged, and SkipEpisode if it is not wanted.

        Damage to frames may surface later, while they stream. Any process may call this, whether
        or not it has called `episodes`.
        """

    def settings(self) -> dict[str, Any]:
        """The options that shape what `load` returns, as JSON values and without paths.

        A store remembers them and refuses to be extended under others.
        """
        return {}

    def action_shift(self, episode_id: str | None = None) -> int:
        """How many steps after an observation the action that was taken on it is stored.

        Without an id, that of the data set as a whole. A mapping undoes it by default.
        """
        return 0


def file_stamp(*paths: Path) -> str:
    """A stamp that changes when any of these files is rewritten, appears or disappears."""
    return stable_hash([file_version(path) if path.exists() else None for path in paths])
