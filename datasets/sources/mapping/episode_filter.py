"""Which of a source's episodes are wanted: the `mapping.episodes` section."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import as_patterns, matches, suggest
from trackpolicy.datasets.errors import SkipEpisode
from trackpolicy.datasets.guards import same_number_id
from trackpolicy.datasets.sources.base import SourceEpisode
from trackpolicy.datasets.sources.mapping.spec import MappingError, count, invalid, is_list, section

_WHERE = "mapping.episodes"
_COUNTS = ("first", "min_length", "max_length")
_PATTERNS = ("include", "exclude", "splits", "instruction", "having")
_BY_ID = ("include", "exclude")
_QUOTE = 'Put ids that look like numbers in quotes, as in "010", which YAML otherwise reads as 8.'


@dataclass(frozen=True)
class EpisodeFilter:
    """An episode is kept if it passes all of these. Lengths count the source's steps."""

    first: int | None = None  # only so many, from the start of the listing
    min_length: int | None = None
    max_length: int | None = None
    include: list[str] | None = None  # ids or patterns
    exclude: list[str] | None = None
    splits: list[str] | None = None
    instruction: list[str] | None = None  # patterns, in any case; "*" asks for any instruction
    having: list[str] | None = None  # cameras and arrays, by the source's names
    metadata: dict[str, Any] = field(default_factory=dict)
    unquoted: list[int] = field(default_factory=list)  # the ids that were given as numbers

    @classmethod
    def parse(cls, value: Any) -> "EpisodeFilter":
        given = section({} if value is None else value, (*_COUNTS, *_PATTERNS, "metadata"), _WHERE)
        named = [given[key] for key in _BY_ID if key in given]
        ids = [name for item in named for name in (item if is_list(item) else [item])]
        for key, item in given.items():
            if key in _COUNTS:
                count(item, f"{_WHERE}.{key}")
            elif key in _PATTERNS:
                try:
                    given[key] = as_patterns(item)
                except InputError as error:
                    raise invalid(f"{_WHERE}.{key}", item, "a name or a list of names") from error
            elif not isinstance(item, Mapping):
                raise invalid(
                    f"{_WHERE}.metadata", item, "values to match, such as {success: true}"
                )
        result = cls(**given, unquoted=[name for name in ids if type(name) is int])
        if result.max_length and (result.min_length or 0) > result.max_length:
            raise MappingError(f"{_WHERE}.min_length is above max_length, which keeps nothing.")
        return result

    def require_known(self, ids: Collection[str]) -> None:
        """Raise unless every id and pattern names some of `ids`, and can mean no others."""
        for key in _BY_ID:
            for name in getattr(self, key) or ():
                if name not in ids and not any(matches(other, [name]) for other in ids):
                    hint = _QUOTE if name.isdecimal() else "Correct it or remove it."
                    raise MappingError(
                        f"{_WHERE}.{key} names {name!r}, but the source has no such episode. "
                        f"{hint} {suggest(name, ids)}"
                    )
        for number in self.unquoted:
            if other := same_number_id(number, str(number), ids):
                raise MappingError(f"In {_WHERE}, {number} may also mean {other!r}. {_QUOTE}")

    def skip_reason(self, episode_id: str) -> str | None:
        if self.include is not None and not matches(episode_id, self.include):
            return "not in episodes.include"
        return "in episodes.exclude" if matches(episode_id, self.exclude or ()) else None

    def check(self, episode: SourceEpisode) -> None:
        if self.splits is not None and not matches(episode.split or "", self.splits):
            raise SkipEpisode("in another split", episode.split or "it has none")
        if episode.length < (self.min_length or 0):
            raise SkipEpisode("too short", f"{episode.length} steps")
        if self.max_length and episode.length > self.max_length:
            raise SkipEpisode("too long", f"{episode.length} steps")
        if self.instruction is not None:
            if not (text := (episode.instruction or "").strip()):
                raise SkipEpisode("no instruction")
            if not matches(text.casefold(), [pattern.casefold() for pattern in self.instruction]):
                raise SkipEpisode("another instruction", text)
        for key in self.having or ():
            if key not in episode.cameras and key not in episode.arrays:
                raise SkipEpisode("lacks a key", key)
        for key, wanted in self.metadata.items():
            value = episode.metadata.get(key)
            if not any(item in _listed(wanted) for item in _listed(value)):
                raise SkipEpisode("other metadata", f"{key} is {value!r}")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
