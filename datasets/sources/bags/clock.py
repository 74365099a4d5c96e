"""One clock for topics that each have their own. Times are whole nanoseconds."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from trackpolicy.datasets.limits import check_length

_SAME_RATE = 1.1


def ticks(
    streams: Mapping[str, np.ndarray], leaders: Sequence[str], rate: float | None
) -> np.ndarray:
    """The steps' times, from when every stream has begun until the first of the `leaders` ends.

    Without a `rate`, they are the messages of the slowest leader, with its gaps filled evenly. Of
    several as slow, it is the one that comes last, so that the others are then fresh.
    """
    periods = {name: float(np.median(np.diff(streams[name]))) or 1.0 for name in leaders}
    start = max(times[0] for times in streams.values())
    end = min(streams[name][-1] + int(0.9 * periods[name]) for name in leaders)
    period = 1e9 / rate if rate else max(periods.values())
    count = check_length(max(0, int((end - start) / period) + 1), "The recording's clock")
    if rate:
        return start + np.rint(np.arange(count) * period).astype(np.int64)

    def age(name: str) -> float:
        own = streams[name][streams[name] >= start]
        return sum(
            float((own - streams[n][latest(streams[n], own)]).sum()) / (len(own) or 1)
            for n in leaders
        )

    own = streams[min((n for n in leaders if periods[n] * _SAME_RATE > period), key=age)].tolist()
    counts = (max(1, round((after - before) / period)) for before, after in pairwise(own))
    filled = (
        a + (b - a) * k // n
        for (a, b), n in zip(pairwise(own), counts, strict=True)
        for k in range(n)
    )
    times = np.unique([*filled, own[-1]])
    return times[(times >= start) & (times <= end)]


def latest(times: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """For each step, the number of the last message that had come by then."""
    return np.searchsorted(times, steps, side="right") - 1
