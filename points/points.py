"""The one type for named points, whether they were clicked, found or came with the data."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trackpolicy.datasets.spec.arrays import Array
from trackpolicy.datasets.tracks import Segment


class Point(NamedTuple):
    xy: Array  # (..., 2)
    confidence: Array  # (...)
    visible: Array  # (...)


@dataclass(frozen=True, eq=False)
class Points(Mapping[str, Point]):
    """N points on one camera, which also map their names to single points.

    Positions are pixels of the stored frame: x right, y down, whole numbers at pixel centres.
    Where a point is not visible, `xy` is an estimate, such as its last place.
    """

    names: list[str]
    xy: Array  # float (..., N, 2)
    confidence: Array  # float (..., N), from 0 to 1
    visible: Array  # bool (..., N)

    @classmethod
    def clicked(cls, places: Mapping[str, Iterable[float] | None]) -> "Points":
        """None stands for a point that does not show, whose place is then NaN."""
        xy = np.array(
            [[np.nan] * 2 if each is None else [*each] for each in places.values()], float
        )
        return cls([*places], xy, np.ones(len(xy)), ~np.isnan(xy[:, 0]))

    @classmethod
    def of(cls, segment: Segment) -> "Points":
        """The inverse of `as_segment`."""
        return cls(segment.groups.tolist(), segment.xy, segment.confidence, segment.visible)

    @classmethod
    def stack(cls, some: Iterable["Points"]) -> "Points":
        """Along a new first axis, of steps or of episodes."""
        rows = list(some)
        columns = zip(*((each.xy, each.confidence, each.visible) for each in rows), strict=True)
        return cls(rows[0].names, *map(np.stack, columns))

    def __getitem__(self, name: str) -> Point:
        number = {name: number for number, name in enumerate(self.names)}[name]
        return Point(
            self.xy[..., number, :], self.confidence[..., number], self.visible[..., number]
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def as_segment(self) -> Segment:
        """An episode's points (T, N), as the store keeps them. Each one's group is its name."""
        first = self.visible.argmax(axis=0)
        queries = np.column_stack([first, self.xy[first, np.arange(len(self))]]).astype(np.float32)
        return Segment(self.xy, self.visible, 0, queries, np.array(self.names), self.confidence)
