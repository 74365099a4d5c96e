"""What every finder of points offers. docs/extending.md shows how to write one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from trackpolicy.points.points import Points

Clicked = tuple[np.ndarray, Points]  # a frame, and the points that were clicked on it
Learned = dict[str, Any]  # what NumPy can save as arrays, and a Path for a file to keep a copy of
Follow = Callable[[np.ndarray], Points]  # from an episode's next frame, all N points


class Finder(ABC):
    """Learns from a few clicks to find one camera's points. Frames are uint8 RGB (H, W, 3).

    Unlike a tracker it sees no later frame, so its points can be a policy's inputs.
    """

    uses_gpu = False  # whether preparation should start a rank for each one
    device: str | None = None  # for `follow` in preparation
    learns_absence = False  # whether its clicks may include points that are not visible

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """All that shapes the result, as JSON values and without paths or devices."""

    @abstractmethod
    def learn(
        self, names: list[str], clicks: Sequence[Clicked], episodes: Sequence[Iterable[np.ndarray]]
    ) -> Learned:
        """All that `follow` needs. `episodes` give frames in order, any clicked episodes first."""

    def drafts(
        self, names: list[str], clicks: Sequence[Clicked], episodes: Sequence[Iterable[np.ndarray]]
    ) -> Iterator[tuple[float, Learned]]:
        """The share of the work that is done, and what is learned so far. The last is `learn`'s."""
        yield 1.0, self.learn(names, clicks, episodes)

    @staticmethod
    @abstractmethod
    def follow(names: list[str], learned: Learned, device: str | None) -> Follow:
        """A function for one new episode. It may remember the frames that it has been given."""
