"""Which of a point's peaks is the point, given where it has been."""

import numpy as np

from trackpolicy.points.finders.detector.network import Peaks

_NEAR_PX = 24.0  # how far a point may move from one frame to the next without a jump
_NEAR, _FAR = 0.5, 0.8  # the probabilities from which a peak counts there, and elsewhere
_SAME_PX = 6.0
_DISTANCE_COST = 0.3  # probability, for `_NEAR_PX`


class PeakFollower:
    """One point through one episode. It never jumps to what it has seen beside the point."""

    def __init__(self, usual: np.ndarray) -> None:
        """Of two alike at the start, it takes the one that is nearer to `usual` (2,)."""
        self.xy, self._has_seen = usual, False
        self._twins = np.zeros((0, 2))

    def __call__(self, peaks: Peaks) -> tuple[float, bool]:
        """The confidence, and whether the point is seen. If so, `xy` is its place."""
        distances = np.linalg.norm(peaks.xy - self.xy, axis=1)
        from_twins = np.linalg.norm(peaks.xy[:, None] - self._twins, axis=2).min(1, initial=np.inf)
        is_near = distances < _NEAR_PX if self._has_seen else distances >= 0
        allowed = peaks.probability >= np.where(is_near, _NEAR, _FAR)
        allowed &= (from_twins > _SAME_PX) | (distances < from_twins)
        if not allowed.any():
            return min(float(peaks.probability.max(initial=0)), _NEAR), False
        costs = (
            np.minimum(distances / _NEAR_PX, 1) if self._has_seen else distances / (20 * _NEAR_PX)
        )
        best = np.where(allowed, peaks.probability - _DISTANCE_COST * costs, -np.inf).argmax()
        self.xy, self._has_seen = peaks.xy[best], True
        others = (peaks.probability >= _NEAR) & (np.arange(len(distances)) != best)
        self._twins = peaks.xy[others]
        return float(peaks.probability[best]), True
