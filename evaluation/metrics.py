"""95% intervals for the two figures that an evaluation reports."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev


def mean_interval(values: Sequence[float]) -> list[float] | None:
    """Student's t interval for the mean. None for one value, which says nothing of spread."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return None
    margin = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    return [fmean(values) - margin, fmean(values) + margin]


def wilson_interval(successes: int, trials: int) -> list[float]:
    """Wilson's interval for a rate, which stays honest at 0% and 100%."""
    z = NormalDist().inv_cdf(0.975)
    centre = (successes + z**2 / 2) / (trials + z**2)
    margin = z * math.sqrt(successes * (trials - successes) / trials + z**2 / 4) / (trials + z**2)
    return [
        0.0 if successes == 0 else centre - margin,
        1.0 if successes == trials else centre + margin,
    ]
