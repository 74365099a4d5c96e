"""Which windows are drawn more often than others."""

from dataclasses import dataclass

import numpy as np

from trackpolicy.datasets.windows import WindowDataset


@dataclass
class Endings:
    """The last `steps` windows of each episode come `repeats` times an epoch."""

    steps: int = 0
    repeats: int = 3


def pools(windows: WindowDataset, endings: Endings) -> list[np.ndarray]:
    """Lists of window indices that share a batch equally. Empty if all windows count alike.

    Episodes that keep their actions get a pool of their own, however few they are.
    """
    withholds = windows.withheld.any() and windows.fields.action_size
    if not (withholds or endings.steps):
        return []
    indices, counts = np.arange(len(windows)), np.diff(windows.first_window)
    left = np.repeat(windows.first_window[1:], counts) - indices
    repeats = np.where(left <= endings.steps, endings.repeats, 1)
    apart = np.repeat(windows.withheld & bool(withholds), counts)
    return [np.repeat(indices[own], repeats[own]) for own in (~apart, apart) if own.any()]
