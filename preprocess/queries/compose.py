"""Strategies made of other strategies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from trackpolicy.common.errors import InputError
from trackpolicy.preprocess.queries.base import Queries, Strategy, View
from trackpolicy.preprocess.queries.spread import Uniform


@dataclass(frozen=True)
class Combine(Strategy):
    """The points of `parts`, in order. With `total`, cut off there or topped up with uniform ones.

    `parts` may be a mapping, whose keys only serve to name a part in an override.
    """

    parts: Sequence[Strategy] | Mapping[str, Strategy]
    total: int | None = None

    def __post_init__(self) -> None:
        if not self.parts:
            raise InputError("Combine queries have no parts. List at least one strategy.")
        self._require_strategies(*self._parts())
        self._check(total=1)

    def spans(self, view: View) -> list[range]:
        first, *others = (part.spans(view) for part in self._parts())
        if any(spans != first for spans in others):
            raise InputError(
                "The parts of Combine queries cover different frames. "
                "Put Reseed or WhenVisible around Combine, not inside it."
            )
        return first

    def choose(self, view: View) -> Queries:
        queries = Queries.join([part.choose(view) for part in self._parts()])
        if self.total is None or len(queries) >= self.total:
            return queries[: self.total]
        return Queries.join([queries, Uniform(self.total - len(queries)).choose(view)])

    def _parts(self) -> list[Strategy]:
        return list(self.parts.values() if isinstance(self.parts, Mapping) else self.parts)


@dataclass(frozen=True)
class PerCamera(Strategy):
    """A strategy for each camera, by its name or by the first pattern (`*wrist*`) that fits."""

    cameras: Mapping[str, Strategy]
    default: Strategy | None = None

    def __post_init__(self) -> None:
        self._require_strategies(*self.cameras.values(), *filter(None, [self.default]))

    def spans(self, view: View) -> list[range]:
        return self._for(view.camera).spans(view)

    def choose(self, view: View) -> Queries:
        return self._for(view.camera).choose(view)

    def _for(self, camera: str) -> Strategy:
        if camera in self.cameras:
            return self.cameras[camera]
        for pattern, strategy in self.cameras.items():
            if fnmatchcase(camera, pattern):
                return strategy
        if self.default is None:
            raise InputError(
                f"No queries are set for camera {camera!r}, only for {', '.join(self.cameras)}. "
                "Add it, give a `default`, or leave the camera out of tracking."
            )
        return self.default


@dataclass(frozen=True)
class Reseed(Strategy):
    """Chooses new points `every` so many frames, and follows each lot for `length` frames.

    The default length, twice `every`, gives each step at least `every` frames of future.
    """

    strategy: Strategy
    every: int
    length: int | None = None

    def __post_init__(self) -> None:
        self._check(every=1, length=self.every)

    def spans(self, view: View) -> list[range]:
        length = self.length or 2 * self.every
        return [
            span[start : start + length]
            for span in self.strategy.spans(view)
            # Stop with the first segment that reaches the end.
            for start in range(0, max(1, len(span) - length + self.every), self.every)
        ]

    def choose(self, view: View) -> Queries:
        return self.strategy.choose(view)
