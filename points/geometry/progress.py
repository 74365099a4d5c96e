"""How far the task has got at each step, on one scale for all demonstrations."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter1d

from trackpolicy.common.statistics import align

_CLOCK = 0.15  # the share of progress that is mere time, so that it never stands still
_SMOOTHED = 0.02  # of an episode


def progress_of(signals: Sequence[np.ndarray]) -> list[np.ndarray]:
    """For each episode, (T,) rising from 0 to 1. Equal values have similar `signals` (T, D)."""
    scale = np.vstack(signals).std(axis=0) + 1e-6
    usual = sorted(signals, key=len)[len(signals) // 2] / scale
    curves = []
    for own in signals:
        matched = align(own / scale, usual) / max(len(usual) - 1, 1)
        smooth = gaussian_filter1d(matched, max(1, _SMOOTHED * len(own)), mode="nearest")
        curve = (1 - _CLOCK) * smooth + _CLOCK * np.linspace(0, 1, len(own))
        curves.append((curve - curve[0]) / max(np.ptp(curve), 1e-6))
    return curves
