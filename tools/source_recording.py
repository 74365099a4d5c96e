"""An episode of any source, read as a stored one is."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from trackpolicy.common.errors import InputError, describe
from trackpolicy.datasets.errors import SkipEpisode
from trackpolicy.datasets.images import Size
from trackpolicy.datasets.recording import Recording, only_track_set
from trackpolicy.datasets.sources.base import SourceEpisode
from trackpolicy.datasets.tracks import Segment


class SourceRecording(Recording):
    def __init__(self, episode_id: str, episode: SourceEpisode) -> None:
        self._episode, self.id, self._length = episode, episode_id, int(episode.length)
        self.instruction, self.fps, self.split = episode.instruction, episode.fps, episode.split
        self.cameras, self.keys = list(episode.cameras), list(episode.arrays)
        self.columns, self.metadata = episode.columns, episode.metadata
        self.track_sets = self.known_track_sets = list(episode.tracks)
        if len(self) < 1:
            raise InputError("The episode has no steps. Remove or exclude it.")
        for key, values in episode.arrays.items():
            if len(values) != len(self):
                raise _miscounted(f"Array {key!r}", len(values), "rows", len(self))
        self.timestamps = np.arange(len(self)) / self.fps if self.fps else None
        if episode.timestamps is not None:
            self.timestamps = np.asarray(episode.timestamps, np.float64).ravel()

    def __len__(self) -> int:
        return self._length

    def array(self, key: str) -> np.ndarray:
        self._require("array", key, self.keys)
        with explained():
            values = np.asarray(self._episode.arrays[key])
            return np.array(values.tolist(), str) if values.dtype.kind in "OT" else values

    def frame_size(self, camera: str) -> Size:
        (first,) = self.stream(camera, [0])
        return first.shape[0], first.shape[1]

    def frames(self, camera: str, indices: Iterable[int] | None = None) -> np.ndarray:
        every = np.arange(len(self))
        steps, order = np.unique(every if indices is None else every[list(indices)], False, True)
        frames = np.empty((len(steps), *self.frame_size(camera), 3), np.uint8)
        for place, frame in enumerate(self.stream(camera, steps.tolist())):
            frames[place] = frame
        return frames if np.array_equal(order, np.arange(len(steps))) else frames[order]

    def stream(self, camera: str, steps: Sequence[int] | None = None) -> Iterator[np.ndarray]:
        self._require("camera", camera, self.cameras)
        with explained():
            yield from self._stream(camera, steps)

    def segments(self, camera: str, name: str | None = None) -> list[Segment]:
        self._require("camera", camera, self.cameras)
        name = name or only_track_set(self.tracker_sets)
        self._require("track set", name, self.track_sets)
        return self._episode.tracks[name].get(camera, [])

    def _stream(self, camera: str, steps: Sequence[int] | None) -> Iterator[np.ndarray]:
        if steps is not None and not len(steps):
            return
        wanted = range(len(self)) if steps is None else set(steps)
        count, shape = 0, None
        for count, frame in enumerate(self._episode.cameras[camera].frames(), 1):
            if frame.shape != (shape := shape or frame.shape):
                raise InputError(
                    f"Camera {camera!r} changes size at step {count - 1}, from {shape[:2]} to "
                    f"{frame.shape[:2]}. Repair or exclude the episode."
                )
            if count - 1 in wanted:
                yield frame
            if steps is not None and count > steps[-1]:
                return
        if count != len(self):
            raise _miscounted(f"Camera {camera!r}", count, "frames", len(self))


@contextmanager
def explained() -> Iterator[None]:
    """Whatever a damaged file makes a library raise becomes an InputError."""
    try:
        yield
    except (InputError, SkipEpisode):
        raise
    except Exception as error:
        raise InputError(describe(error)) from error


def _miscounted(what: str, found: int, unit: str, steps: int) -> InputError:
    return InputError(
        f"{what} has {found} {unit}, but the episode has {steps} steps. "
        "Repair or exclude the episode."
    )
