"""The actions that are planned. `act` and the robot's loop share it, and it needs no torch."""

from collections.abc import Sequence

import numpy as np

from trackpolicy.datasets.spec.rotations import Rotations
from trackpolicy.policy.deploy.limits import Limits


class Schedule:
    """A new chunk takes the place of the last, or with `ensembling` all are averaged."""

    def __init__(self, ensembling: float | None, rotations: Rotations) -> None:
        self._decay, self._rotations = ensembling, rotations
        self._chunks: list[list[np.ndarray]] = []  # each from now on, and the oldest first

    def __len__(self) -> int:
        return len(self.newest)

    @property
    def newest(self) -> list[np.ndarray]:
        return self._chunks[-1] if self._chunks else []

    def clear(self) -> None:
        self._chunks = []

    def add(self, chunk: Sequence[np.ndarray], limits: Limits, late: int = 0) -> None:
        """Its first action was due `late` steps ago, or is due later if that is negative."""
        early, old = self.newest[: max(0, -late)], self.newest[max(0, -late) :]
        if self._decay is None:
            self._chunks = [early + limits.joined(old, chunk[max(0, late) :])]
        elif chunk := [*early, *chunk[max(0, late) :]]:
            self._chunks.append(chunk)

    def pop(self) -> np.ndarray:
        """ACT's average (Zhao et al. 2023): the k-th oldest plan for now weighs exp(-decay * k)."""
        votes = np.stack([chunk.pop(0) for chunk in self._chunks])
        self._chunks = [chunk for chunk in self._chunks if chunk]
        if self._decay is None:
            return votes[0]
        weights = np.exp(-self._decay * np.arange(len(votes)))
        votes = self._rotations.nearest(votes, votes[-1])
        return np.average(votes, axis=0, weights=weights).astype(np.float32)
