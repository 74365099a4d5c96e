"""Which windows are drawn more often than others."""

from dataclasses import dataclass

import numpy as np

from trackpolicy.datasets.windows import WindowDataset

_GRADES = 4  # of confidence in a label


@dataclass
class Endings:
    """The last `steps` windows of each episode come `repeats` times an epoch."""

    steps: int = 0  # how many windows at the end of each episode are sampled more often
    repeats: int = 3  # how many times as often


def pools(windows: WindowDataset, endings: Endings) -> list[np.ndarray]:
    """Lists of window indices that share a batch equally. Empty if all windows count alike.

    Episodes that keep their actions get a pool of their own, however few they are. So do the
    steps at which a person corrected a policy, whose own steps are in none. Recovered labels count
    as the recorded ones do, as far as they are sure.
    """
    withholds = windows.withheld.any() and windows.fields.action_size and not windows.labels
    if not (withholds or endings.steps or windows.marks or windows.labels):
        return []
    indices, counts = np.arange(len(windows)), np.diff(windows.first_window)
    left = np.repeat(windows.first_window[1:], counts) - indices
    repeats = np.where(left <= endings.steps, endings.repeats, 1)
    apart = np.repeat(windows.withheld & bool(withholds), counts)
    rollouts, marked = np.zeros((2, len(windows)), bool)
    for number, marks in windows.marks.items():
        own, now = _steps(windows, number)
        rollouts[own], marked[own] = True, marks[now]
    weights = np.ones(len(windows))
    for number, labels in windows.labels.items():
        own, now = _steps(windows, number)
        weights[own] = labels.confidence[now]
    repeats *= np.rint(_GRADES * weights).astype(int) if windows.labels else 1
    kinds = ~apart & ~rollouts, apart, marked
    return [np.repeat(indices[own], repeats[own]) for own in kinds if own.any()]


def _steps(windows: WindowDataset, number: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices of one episode's windows, and the present step of each."""
    own = np.arange(windows.first_window[number], windows.first_window[number + 1])
    now = windows.locate(own)[1][:, windows.n_obs_steps]
    return own, now.clip(0, windows.records[number].length - 1)
