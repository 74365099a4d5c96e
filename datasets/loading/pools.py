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

    Episodes that keep their actions get a pool of their own, however few they are. So do the
    steps at which a person corrected a policy, whose own steps are in none.
    """
    withholds = windows.withheld.any() and windows.fields.action_size
    if not (withholds or endings.steps or windows.marks):
        return []
    indices, counts = np.arange(len(windows)), np.diff(windows.first_window)
    left = np.repeat(windows.first_window[1:], counts) - indices
    repeats = np.where(left <= endings.steps, endings.repeats, 1)
    apart = np.repeat(windows.withheld & bool(withholds), counts)
    rollouts, marked = np.zeros((2, len(windows)), bool)
    for number, marks in windows.marks.items():
        own = indices[windows.first_window[number] : windows.first_window[number + 1]]
        now = windows.locate(own)[1][:, windows.n_obs_steps]
        rollouts[own], marked[own] = True, marks[now.clip(0, len(marks) - 1)]
    kinds = ~apart & ~rollouts, apart, marked
    return [np.repeat(indices[own], repeats[own]) for own in kinds if own.any()]
