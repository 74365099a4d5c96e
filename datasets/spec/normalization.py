"""Scaling each key into a model's range. Every mode is affine, so each has an inverse."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from trackpolicy.common.errors import InputError

# By key, then by name (min, max, mean, std, median, q01, q99), one value for each last-axis column.
Statistics = dict[str, dict[str, list[float]]]

_MODES = ("min_max", "mean_std", "quantile", "identity")
_CONSTANT = 1e-4  # a column that spans less is shifted but not scaled
_MAX_MAGNITUDE = 20.0  # no training value lands further out, however narrow the rest of its column
# Mean and deviation of RGB in 0..1.
_IMAGE_RANGES = {
    "symmetric": ([0.5] * 3, [0.5] * 3),
    "unit": ([0.0] * 3, [1.0] * 3),
    "imagenet": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
}


class Affine(NamedTuple):
    """normalized = value * scale + offset, along the last axis."""

    scale: np.ndarray
    offset: np.ndarray

    def apply(self, values: np.ndarray) -> np.ndarray:
        return values * self.scale + self.offset

    def invert(self, normalized: np.ndarray) -> np.ndarray:
        return (normalized - self.offset) / self.scale


@dataclass
class Normalization:
    mode: str = "min_max"  # min_max, quantile, mean_std or identity
    non_negative: bool = False  # min_max and quantile map to 0..1 rather than -1..1
    multiplier: float = 1.0  # scales the normalized values
    images: str = "symmetric"  # symmetric maps pixels to -1..1 and unit to 0..1; or imagenet
    per_key: dict[str, Any] = field(default_factory=dict)  # exceptions: {action: {mode: quantile}}

    def __post_init__(self) -> None:
        if self.mode not in _MODES:
            raise InputError(f"normalize.mode={self.mode} is unknown. Use: {', '.join(_MODES)}.")
        if self.images not in _IMAGE_RANGES:
            raise InputError(f"normalize.images={self.images}: use {', '.join(_IMAGE_RANGES)}.")
        if not self.multiplier > 0:
            raise InputError(f"normalize.multiplier={self.multiplier} must be positive.")

    def for_key(self, key: str) -> "Normalization":
        try:
            return replace(self, per_key={}, **self.per_key.get(key, {}))
        except TypeError as error:
            raise InputError(
                f"normalize.per_key.{key} takes mode, non_negative, multiplier and images."
            ) from error

    def fit(self, statistics: dict[str, list[float]]) -> Affine:
        stats = {name: np.array(values) for name, values in statistics.items()}
        if self.mode == "identity":
            return Affine(np.ones_like(stats["min"]), np.zeros_like(stats["min"]))
        if self.mode == "mean_std":
            centre, radius = stats["mean"], stats["std"]
        else:
            ends = ("min", "max") if self.mode == "min_max" else ("q01", "q99")
            low, high = (stats[end] for end in ends)
            centre, radius = (low + high) / 2, (high - low) / 2
        reach = np.maximum(stats["max"] - centre, centre - stats["min"])
        radius = np.maximum(radius, reach / _MAX_MAGNITUDE)
        scale = 1 / np.where(stats["max"] - stats["min"] < _CONSTANT, 1, radius)
        offset = -centre * scale
        if self.non_negative and self.mode != "mean_std":
            scale, offset = scale / 2, (offset + 1) / 2
        return Affine(scale * self.multiplier, offset * self.multiplier)

    def for_images(self) -> Affine:
        """From 0..255."""
        mean, deviation = map(np.array, _IMAGE_RANGES[self.images])
        return Affine(1 / (255 * deviation), -mean / deviation)
