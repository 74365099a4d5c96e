"""One NPZ file for each episode, which need not be alike."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np

from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.sources.exported import Renaming
from trackpolicy.datasets.sources.npz_export import IMPORTED, npz_name, write_npz
from trackpolicy.datasets.store import Episode
from trackpolicy.datasets.tracks import Tracks
from trackpolicy.tools.export.notes import NotesWriter
from trackpolicy.tools.export.survey import Selection, Survey, blamed_on
from trackpolicy.tools.recordings import Recording

log = logging.getLogger(__name__)

_GRIPPER = "gripper"  # this set has arrays of its own


def track_set(found: Survey, selection: Selection) -> str | None:
    """The layout has room for one set beside the gripper's. A tracker's comes first."""
    others = [name for name in found.track_sets if name != _GRIPPER]
    made = [name for name in others if name in found.tracker_sets]
    candidates = made if made and selection.tracks is None else others
    if len(candidates) > 1:
        raise InputError(
            f"NPZ holds one track set, and there are several: {', '.join(candidates)}. "
            "Choose one with --tracks."
        )
    if left_out := [name for name in others if name not in candidates]:
        log.warning(
            f"NPZ holds one track set, so it gets {candidates[0]} and not {', '.join(left_out)}. "
            "--tracks chooses."
        )
    return candidates[0] if candidates else None


def write(
    folder: Path,
    recordings: Iterable[Recording],
    selection: Selection,
    tracks: str | None,
    fps: float | None,
    notes: NotesWriter,
) -> None:
    for index, recording in enumerate(recordings):
        episode = _AsStored(recording, selection, tracks, fps)
        name = tracks if tracks in episode.track_sets else None
        path = folder / npz_name(index)
        with blamed_on(recording.id):
            write_npz(cast(Episode, episode), path, index=index, tracks_name=name)
        with np.load(path) as file:  # it ends with the arrays and then the cameras, in our order
            names = dict(
                zip((episode.keys + episode.cameras)[::-1], file.files[::-1], strict=False)
            )
        sets = {name: name if name == _GRIPPER else IMPORTED for name in episode.track_sets}
        segments = replace(selection, tracks=list(sets)).segments(recording)
        notes.add(recording, Renaming(names, track_sets=sets), segments)


class _AsStored:
    """The selected part of a recording, with the methods of a stored episode that NPZ needs."""

    def __init__(
        self, recording: Recording, selection: Selection, tracks: str | None, fps: float | None
    ) -> None:
        self._recording = recording
        self.fps = fps or recording.fps
        self.cameras, self.keys = selection.of(recording.cameras), selection.of(recording.keys)
        sets = [name for name in selection.sets_of(recording) if name in (tracks, _GRIPPER)]
        self.track_sets = self.known_track_sets = sets

    def __getattr__(self, name: str) -> Any:
        return getattr(self._recording, name)

    def tracks(self, camera: str, name: str) -> Tracks:
        (segment,) = self._recording.segments(camera, name)
        margins = (segment.start, len(self._recording) - segment.start - len(segment))
        xy = np.pad(segment.xy, (margins, (0, 0), (0, 0)), mode="edge")
        return Tracks(xy, np.pad(segment.visible, (margins, (0, 0))))

    def clip(self, camera: str) -> "_OnePass":
        shape = (len(self._recording), *self._recording.frame_size(camera), 3)
        return _OnePass(self._recording.stream(camera), shape)


class _OnePass:
    """A stream that is sliced like an array, from its start to its end."""

    def __init__(self, frames: Iterator[np.ndarray], shape: tuple[int, ...]) -> None:
        self._frames, self.shape, self._position = frames, shape, 0

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, steps: slice) -> np.ndarray:
        assert steps.start == self._position
        self._position = steps.stop
        # The last slice runs the stream to its end, where it checks its length.
        count = steps.stop - steps.start if steps.stop < len(self) else None
        return np.stack(list(islice(self._frames, count)))
