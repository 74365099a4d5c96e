"""Finding the calibration that belongs to a recording, or a neighbour's to borrow."""

from collections import defaultdict
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from trackpolicy.common.errors import InputError
from trackpolicy.common.hashing import stable_hash
from trackpolicy.datasets.errors import SkipEpisode
from trackpolicy.datasets.sources.base import file_stamp
from trackpolicy.preprocess.droid import names
from trackpolicy.preprocess.droid.geometry import Pinhole
from trackpolicy.preprocess.droid.names import RecordingName
from trackpolicy.preprocess.droid.options import DroidOptions
from trackpolicy.preprocess.droid.published import NO_CALIBRATION, open_published


class CalibratedCamera(NamedTuple):
    pinhole: Pinhole
    origin: str  # the id of the episode that it was made for


class _EpisodeLookup(NamedTuple):
    by_time: dict[datetime | str, list[str]]  # by path instead, where that tells no time
    by_day: dict[tuple[str, date], list[tuple[datetime, str]]]  # for each lab


class Calibration:
    """A folder in either published form."""

    def __init__(self, folder: Path, options: DroidOptions) -> None:
        self._published = open_published(folder, options)
        self._borrow_minutes = options.borrow_minutes

    def stamp(self) -> str:
        """Changes when any file does."""
        files = self._published.files
        return stable_hash([file.name for file in files], file_stamp(*files))

    def identify(self, recording: RecordingName) -> str | None:
        """The episode id: by path, else by lab and time if only one id has them."""
        ids = self._index.by_time.get(recording.time or recording.path or "", [])
        for id in ids:
            if (folder := self._folder(id)) and folder.same_path(recording):
                return id
        alike = [id for id in ids if (named := names.from_id(id)) and named.same_moment(recording)]
        return alike[0] if len(alike) == 1 else None

    def find(self, recording: RecordingName, own_id: str | None, camera: str) -> CalibratedCamera:
        """Raises SkipEpisode, with what the episode itself lacks, if there is none."""
        try:
            if own_id is None:
                raise SkipEpisode(NO_CALIBRATION, f"nothing matches {recording.path}")
            return CalibratedCamera(self._published.pinhole(own_id, camera), own_id)
        except SkipEpisode:
            serial = own_id and self._published.serial(own_id, camera)
            for id in self._neighbours(recording):
                # A neighbour's damaged file fails that neighbour, not this episode.
                with suppress(SkipEpisode, InputError):
                    if serial in (None, self._published.serial(id, camera)):
                        return CalibratedCamera(self._published.pinhole(id, camera), id)
            raise

    def _neighbours(self, recording: RecordingName) -> list[str]:
        """The ids of the same lab and day within the time limit, nearest first."""
        if not self._borrow_minutes or (time := recording.time) is None:
            return []
        day = self._index.by_day.get((recording.lab.casefold(), time.date()), [])
        gaps = sorted((abs(other - time) / timedelta(minutes=1), id) for other, id in day)
        return [id for minutes, id in gaps if minutes <= self._borrow_minutes]

    def _folder(self, episode_id: str) -> RecordingName | None:
        return names.from_path(self._published.path(episode_id) or "")

    @cached_property
    def _index(self) -> _EpisodeLookup:
        index = _EpisodeLookup(defaultdict(list), defaultdict(list))
        for id, path in self._published.listing():
            for recording in filter(None, [names.from_path(path or ""), names.from_id(id)]):
                ids = index.by_time[recording.time or recording.path or ""]
                if id in ids:
                    continue
                ids.append(id)
                if time := recording.time:
                    index.by_day[recording.lab.casefold(), time.date()].append((time, id))
        return index
