"""Dropping episodes, and bringing them back."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import suggest
from trackpolicy.common.urls import is_url
from trackpolicy.datasets.exclusions import (
    Entry,
    Listing,
    exclusion_file,
    first_id,
    read_entries,
    read_exclusions,
    write_entries,
)
from trackpolicy.datasets.guards import same_number_id
from trackpolicy.tools import trash
from trackpolicy.tools.check import Finding, check
from trackpolicy.tools.check.findings import ERROR, WARNING, known_kinds
from trackpolicy.tools.recordings import Recordings

BY_HAND = "dropped by hand"


class Exclusions:
    """The exclusion list of the store or source at `path`. Every change is saved at once.

    By default it is the file that ingest and training find by themselves. They read any other
    `file` when given `exclude=FILE`.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        file: str | PathLike[str] | None = None,
        data: Recordings | None = None,
    ) -> None:
        """`data` is `path`, if it is open already."""
        if is_url(path):
            raise InputError(
                "Data at a URL cannot be cleaned. Make a store of it with `trackpolicy "
                "preprocess`, and clean that."
            )
        self._data = data
        self.path = Path(path).expanduser().absolute()
        if not self.path.exists():
            raise InputError(f"{self.path} does not exist. Check the path.")
        self.file = exclusion_file(self.path) if file is None else Path(file).expanduser()

    def read(self) -> dict[str, str]:
        """Reasons by episode id."""
        return read_exclusions(self.file, self._listing)

    def drop(self, reasons: Mapping[str, str]) -> None:
        """Episodes that are already listed keep their reason."""
        listed = read_entries(self.file, self._listing)
        if new := {name: Entry(why) for name, why in reasons.items() if name not in listed}:
            self._write(listed | new)

    def restore(self, ids: Iterable[str] | None = None) -> list[str]:
        """Take `ids`, or all, off the list, and their files out of the trash."""
        listed = read_entries(self.file, self._listing)
        chosen = list(dict.fromkeys(listed if ids is None else ids))
        for episode in chosen:
            if episode not in listed:
                raise InputError(f"Episode {episode!r} is not dropped. {suggest(episode, listed)}")
        if chosen:
            trash.take_back(self.path, [first_id(name, listed[name]) for name in chosen])
            self._write({episode: listed[episode] for episode in listed.keys() - chosen})
        return chosen

    def _listing(self) -> Listing:
        """Empty for data that cannot be opened, as when all of it is in the trash."""
        try:
            return (self._data or Recordings(self.path, with_excluded=True)).listing()
        except InputError:
            return Listing("", {}, str)

    def _write(self, entries: dict[str, Entry]) -> None:
        try:
            write_entries(self.file, entries, self._listing())
        except OSError as error:
            raise InputError(
                f"Cannot write {self.file}: {error.strerror}. Keep the list elsewhere with "
                "--exclusions FILE, and give exclude=FILE to preprocess and train."
            ) from error


def clean(
    data: str | PathLike[str] | Recordings,
    *,
    drop: Iterable[str | int] = (),
    findings: Iterable[str] = (),
    to_trash: bool = False,
    file: str | PathLike[str] | None = None,
    dry_run: bool = False,
) -> dict[str, str]:
    """Exclude episodes, and return the reasons for those that are new on the list.

    `drop` takes ids, or positions among all episodes. `findings` takes kinds, "error" or
    "warning". With `to_trash`, the file of each excluded episode moves to `<source>.trash`.
    """
    data = data if isinstance(data, Recordings) else Recordings(data, with_excluded=True)
    exclusions = Exclusions(data.path, file, data)
    listed, kinds = exclusions.read(), known_kinds(findings, also=(ERROR, WARNING))
    named = (episode if episode in listed else find_episode(data, episode) for episode in drop)
    reasons = dict.fromkeys(map(str, named), BY_HAND)
    if kinds:
        # Without those that go anyway, or both copies of a duplicate could be dropped.
        remaining = data.without({*listed, *reasons})
        chosen = [one for one in check(remaining) if {one.kind, one.severity} & kinds]
        reasons |= {episode: reason(own) for episode, own in by_episode(chosen).items()}
    new = {episode: why for episode, why in reasons.items() if episode not in listed}
    leaving = [episode for episode in data.listed if episode in listed or episode in new]
    files = trash.own_files(data, leaving) if to_trash else {}
    if not dry_run:
        exclusions.drop(new)
        trash.move_to_trash(data.path, files)
    return new


def find_episode(data: Recordings, episode: str | int) -> str:
    """As `data.find`, but text that may be a mistyped id is not taken for a position."""
    found = data.find(episode)
    is_position = isinstance(episode, str) and episode != found and episode.isdecimal()
    if is_position and (other := same_number_id(int(episode), found, data.listed)):
        raise InputError(
            f"{episode} may mean the episode {other}, or {found}, which is at that position. "
            "Give the whole id."
        )
    return found


def by_episode(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    """Findings about the data set as a whole are no reason to drop any episode."""
    grouped = defaultdict(list)
    for finding in findings:
        if finding.episode is not None:
            grouped[finding.episode].append(finding)
    return dict(grouped)


def reason(findings: Iterable[Finding]) -> str:
    return ", ".join(dict.fromkeys(finding.kind for finding in findings)) or BY_HAND
