"""What the built-in readers share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import as_patterns, matches
from trackpolicy.common.warn_once import WarnOnce
from trackpolicy.datasets.sources.base import Source
from trackpolicy.datasets.sources.search import walk_files


class FileSource(Source):
    """Reads the file or folder `path`, less the keys that `ignore` lists by name or pattern.

    `settings` are the other options that shape its episodes. A store records those that are set.
    """

    suffixes: tuple[str, ...] = ()  # of the files that it is recognised by

    def __init__(self, path: Path, ignore: Sequence[str] = (), **settings: Any) -> None:
        self.path, self._ignore = path, as_patterns(ignore)
        self._root = path if path.is_dir() else path.parent
        self._settings = {"ignore": self._ignore, **settings}
        self._warnings = WarnOnce()

    @classmethod
    def recognises(cls, path: Path) -> bool:
        if path.is_dir():
            return any(walk_files(path, cls.suffixes))
        return path.suffix.lower() in cls.suffixes

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in self._settings.items() if value not in (None, [])}

    def _files(self) -> list[Path]:
        return list(walk_files(self.path, self.suffixes)) if self.path.is_dir() else [self.path]

    def _is_ignored(self, key: str) -> bool:
        return matches(key, self._ignore)

    def _no_episode(self, episode_id: str) -> InputError:
        return InputError(f"{self.path} has no episode {episode_id!r}.")


def only_one(found: Sequence[Path], path: Path, kinds: str) -> Path:
    """The one data set that was `found` at or below `path`, or else `path` for want of any."""
    if len(found) > 1:
        names = ", ".join(str(one.relative_to(path)) for one in found[:10])
        raise InputError(f"{path} holds several {kinds} ({names}). Give one as the source.")
    return found[0] if found else path
