"""The steps a second of stores, and of a policy that is trained on them."""

import math
from collections.abc import Iterable

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.store import EpisodeStore

_RATE_TOLERANCE = 0.02


def policy_rate(stores: Iterable[EpisodeStore], fps: float | None, stride: int) -> float | None:
    """Steps a second, as the policy sees them."""
    if fps:
        return fps / stride
    rates = [rate for store in stores if (rate := rate_of(store))]
    if rates and not _close(min(rates), max(rates)):
        raise InputError(
            f"The stores run at {', '.join(f'{rate:g}' for rate in rates)} steps a second. "
            "Set data.fps to a rate that divides them all."
        )
    return rates[0] / stride if rates else None


def stride_of(store: EpisodeStore, fps: float | None, stride: int) -> int:
    """Stored steps to one of the policy's, after thinning to `fps`."""
    if not fps:
        return stride
    rate = rate_of(store)
    if rate is None or not _close(round(rate / fps) * fps, rate):
        raise InputError(
            f"data.fps={fps:g} does not divide the rate of {store.path} ({rate}). "
            "Choose one that does, or ingest with mapping.fps if the source states none."
        )
    return round(rate / fps) * stride


def rate_of(store: EpisodeStore) -> float | None:
    rates = sorted({record.fps for record in store.records if record.fps})
    if rates and rates[-1] > 1.25 * rates[0]:  # measured rates wander a little
        raise InputError(
            f"The episodes of {store.path} run at {rates[0]:g} to {rates[-1]:g} steps a second. "
            "Ingest each rate into a store of its own, and join them with data.mix and data.fps."
        )
    return rates[len(rates) // 2] if rates else None


def _close(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=_RATE_TOLERANCE)
