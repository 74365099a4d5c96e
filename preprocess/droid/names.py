"""What DROID's paths and episode ids say about a recording."""

import re
from datetime import datetime
from typing import NamedTuple

# Not strptime, whose month names follow the locale.
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")

_PATH = re.compile(r"([^/]+)/(success|failure)/([^/]+)/([^/]+)")
# Thu_May__4_13:41:33_2023. File systems without colons have put various things in their place.
_FOLDER = re.compile(rf"({'|'.join(_MONTHS)})[_ ]+(\d+)[_ ](\d+)\D(\d+)\D(\d+)[_ ](\d{{4}})")
_ID = re.compile(r"(.+)\+[^+]*\+(\d{4})-(\d\d)-(\d\d)-(\d\d)h-(\d\d)m-(\d\d)s")


class RecordingName(NamedTuple):
    """An id gives the lab and the time. A path gives the outcome too, and lacks the user."""

    lab: str
    time: datetime | None
    outcome: str | None = None  # "success" or "failure"
    path: str | None = None  # <lab>/<outcome>/<date>/<folder>

    def same_path(self, other: "RecordingName") -> bool:
        """Whether both name one folder, however they spell its time."""
        if self.time is None or other.time is None:
            return self.path is not None and self.path == other.path
        return self.same_moment(other) and self.outcome == other.outcome

    def same_moment(self, other: "RecordingName") -> bool:
        return self.lab.casefold() == other.lab.casefold() and self.time == other.time


def from_path(path: str) -> RecordingName | None:
    """Read <prefix>/<lab>/<outcome>/<date>/<folder>/<rest>, with or without prefix and rest."""
    parts = path.replace("\\", "/").split("/")
    for start in reversed(range(len(parts) - 3)):
        if match := _PATH.fullmatch("/".join(parts[start : start + 4])):
            lab, outcome, _, folder = match.groups()
            return RecordingName(lab, _folder_time(folder), outcome, match[0])
    return None


def from_id(episode_id: str) -> RecordingName | None:
    """Read <lab>+<user>+2023-05-04-13h-41m-33s."""
    match = _ID.fullmatch(episode_id)
    return RecordingName(match[1], _time(*match.groups()[1:])) if match else None


def _folder_time(folder: str) -> datetime | None:
    if not (match := _FOLDER.search(folder)):
        return None
    month, *day_and_clock, year = match.groups()
    return _time(year, _MONTHS.index(month) + 1, *day_and_clock)


def _time(*fields: str | int) -> datetime | None:
    try:
        year, month, day, hour, minute, second = map(int, fields)
        return datetime(year, month, day, hour, minute, second)
    except (ValueError, OverflowError):
        return None
