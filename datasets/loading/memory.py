"""Refusing sizes that could never fit, before anything is allocated."""

import math

import psutil

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.loading.settings import DataSettings
from trackpolicy.datasets.spec.data_spec import DataSpec

_MAX_HORIZON = 10_000  # a head's weights grow with it


def require_memory(spec: DataSpec, settings: DataSettings) -> None:
    """A lower bound: one batch as it is loaded, and as floats."""
    if spec.horizon > _MAX_HORIZON:
        raise InputError(
            f"data.horizon={spec.horizon}, but the limit is {_MAX_HORIZON:,}. Lower it."
        )
    fields, tracks = spec.fields, settings.tracks
    points = (
        tracks.points * (1 + spec.track_horizon) * len(fields.cameras) * bool(spec.track_horizon)
    )
    window = {
        "data.image_size": 15 * spec.n_obs_steps * sum(map(math.prod, fields.cameras.values())),
        "inputs": 8 * spec.n_obs_steps * sum(map(math.prod, fields.arrays.values())),
        "data.horizon": 8 * spec.horizon * (fields.action_size + 3),
        "data.tracks.points": 20 * points,
    }
    needed, memory = settings.batch_size * sum(window.values()), psutil.virtual_memory().total
    if needed > memory:
        largest = max(window, key=window.__getitem__)
        raise InputError(
            f"One batch would take {needed / 2**30:,.0f} GiB, but the limit is this machine's "
            f"{memory / 2**30:,.0f} GiB. Lower data.batch_size or {largest}."
        )
