"""Point tracks.

Coordinates are pixels of the stored frame: x right, y down, whole numbers at pixel centres.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Tracks:
    """N points followed through T frames. Where a point is not visible, `xy` is an estimate."""

    xy: np.ndarray  # float32 (T, N, 2)
    visible: np.ndarray  # bool (T, N)

    def __post_init__(self) -> None:
        if self.xy.ndim != 3 or self.xy.shape != (*self.visible.shape, 2):
            raise ValueError(
                "Tracks need xy of shape (T, N, 2) and visible of shape (T, N), "
                f"not {self.xy.shape} and {self.visible.shape}."
            )

    def __len__(self) -> int:
        return len(self.xy)


@dataclass(frozen=True, eq=False)
class Segment(Tracks):
    """Tracks over frames `start` to `start + T` of an episode, with the queries that began them.

    Outside those frames the points are not tracked, which is different from occluded.
    """

    start: int
    queries: np.ndarray  # float32 (N, 3): frame counted from `start`, x, y
    groups: np.ndarray  # str (N,): what chose each point, such as "grid" or "gripper"
    confidence: np.ndarray | None = None  # float32 (T, N) from 0 to 1; only found points have it

    @classmethod
    def whole(cls, tracks: Tracks, group: str) -> "Segment":
        """The segment for known positions that span an episode."""
        points = tracks.xy.shape[1]
        queries = np.column_stack([np.zeros(points), tracks.xy[0]]).astype(np.float32)
        return cls(tracks.xy, tracks.visible, 0, queries, np.full(points, group))

    def over_episode(self, steps: int) -> Tracks:
        """The tracks over all `steps` of their episode. Outside the segment, none is visible."""
        margins = (self.start, steps - self.start - len(self))
        if margins == (0, 0):
            return self
        xy = np.pad(self.xy, (margins, (0, 0), (0, 0)), mode="edge")
        return Tracks(xy, np.pad(self.visible, (margins, (0, 0))))


def inside(xy: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Which of the points `xy` (..., 2) lie on a frame of `size` (height, width)."""
    x, y = xy[..., 0], xy[..., 1]
    return (x >= -0.5) & (x <= size[1] - 0.5) & (y >= -0.5) & (y <= size[0] - 0.5)
