"""Where some of the points that are visible now go next. These are targets, never inputs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.images import Size, resize_points
from trackpolicy.datasets.store.index import Record
from trackpolicy.datasets.store.part import Part
from trackpolicy.datasets.tracks import Tracks

_MOVES_PX = 1.0  # a point that travels less counts as static


class TrackRequest(NamedTuple):
    part: Part
    record: Record
    now: int  # step in the episode


@dataclass
class TrackSampling:
    points: int = 16  # how many tracked points a training sample has
    horizon: int = 8  # for how many steps their motion is predicted
    moving_weight: float = 4.0  # how much likelier a moving point is to be drawn than a static one

    def __post_init__(self) -> None:
        if self.points < 1 or self.horizon < 1 or self.moving_weight <= 0:
            raise InputError(f"Track points, horizon and moving_weight must be positive: {self}.")


@dataclass(kw_only=True)
class FutureTracks(TrackSampling):
    """Samples `points` of the set `name`, over now and the `horizon` steps that follow.

    For each window it gives, in the pixels of the frames as loaded:

        xy       float32 (1 + horizon, points, 2)
        visible  bool (1 + horizon, points)
        tracked  bool (1 + horizon, points): False past the segment's end, and for the slots left
                 empty when too few points are visible. Only a tracked point can be occluded.
    """

    name: str | None  # None tracks nothing, for a store in a mix that has no set

    def read(
        self,
        requests: list[TrackRequest],
        camera: str,
        size: Size,
        stride: int,
        rng: np.random.Generator,
    ) -> dict[str, np.ndarray]:
        spans = [self._span(request, camera, stride) for request in requests]
        candidates = max([self.points, *(span.xy.shape[1] for span in spans if span)])
        xy = np.zeros((len(spans), 1 + self.horizon, candidates, 2), np.float32)
        visible = np.zeros(xy.shape[:3], bool)
        lengths = np.zeros(len(spans), np.int64)
        for number, span in enumerate(spans):
            if span:
                steps, points = span.visible.shape
                stored = requests[number].part.schema.cameras[camera].size
                moved = span.xy if stored == size else resize_points(span.xy, stored, size)
                xy[number, :steps, :points] = moved
                visible[number, :steps, :points] = span.visible
                lengths[number] = steps

        chosen = self._choose(xy, visible, rng)
        windows = np.arange(len(spans))[:, None]
        xy, visible = (values[windows, :, chosen].swapaxes(1, 2) for values in (xy, visible))
        tracked = visible[:, :1] & (np.arange(1 + self.horizon) < lengths[:, None])[..., None]
        xy = np.where(tracked[..., None], np.nan_to_num(xy, posinf=0, neginf=0), np.float32(0))
        return {"xy": xy, "visible": visible & tracked, "tracked": tracked}

    def _span(self, request: TrackRequest, camera: str, stride: int) -> Tracks | None:
        """From the segment that reaches furthest, and of equals, the one seeded last."""
        part, record, now = request
        reader = part.tracks(self.name).camera(record.start, camera) if self.name else None
        if reader is None:
            return None
        wanted = now + self.horizon * stride + 1
        covering = [r for r in reader.rows(record.start) if r.start <= now < r.start + r.length]
        if not covering:
            return None
        row = max(covering, key=lambda r: (min(r.start + r.length, wanted), r.start))
        span = reader.span(row, now - row.start, min(row.length, wanted - row.start))
        return span if stride == 1 else Tracks(span.xy[::stride], span.visible[::stride])

    def _choose(self, xy: np.ndarray, visible: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(B, points) indices, drawn without replacement, with the visible ones first."""
        race = rng.standard_exponential(visible[:, 0].shape, np.float32)
        if self.moving_weight != 1:
            far = np.abs(xy - xy[:, :1]) > _MOVES_PX
            race[((far[..., 0] | far[..., 1]) & visible).any(axis=1)] /= self.moving_weight
        race[~visible[:, 0]] = np.inf
        return np.argsort(race, axis=1)[:, : self.points]
