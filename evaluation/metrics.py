"""95% intervals for the two figures that an evaluation reports."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev


def mean_interval(values: Sequence[float]) -> list[float] | None:
    """Student's t interval for the mean. None for one value, which says nothing of spread.

    If all values lie within 0 and 1, as scores and rates do, so does the interval.
    """
    from scipy.special import stdtrit

    if len(values) < 2:
        return None
    margin = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    low, high = fmean(values) - margin, fmean(values) + margin
    return [max(low, 0.0), min(high, 1.0)] if 0 <= min(values) <= max(values) <= 1 else [low, high]


def wilson_interval(successes: int, trials: int) -> list[float]:
    """Wilson's interval for a rate, which stays honest at 0% and 100%."""
    from scipy.stats import binomtest

    return [float(end) for end in binomtest(successes, trials).proportion_ci(method="wilson")]
