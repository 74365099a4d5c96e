"""What the demonstrations showed, and is therefore no fault."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

_BINS = (8, 8, 8)
_RARE = 0.001  # of all pixels


class Palette(NamedTuple):
    """The colours that one camera showed, and those next to them."""

    is_known: np.ndarray  # bool (512,): by bin of red, green and blue

    @classmethod
    def of(cls, frames: Iterable[np.ndarray]) -> "Palette":
        bins = np.concatenate([*map(_bins, frames)])
        common = np.flatnonzero(np.bincount(bins) > _RARE * len(bins))
        every = np.indices(_BINS).reshape(3, -1).T
        return cls((abs(every[:, None] - every[common]).max(axis=2) <= 1).any(axis=1))

    def strangeness(self, frame: np.ndarray) -> float:
        """The share of the pixels (H, W, 3) that have other colours."""
        return float(1 - self.is_known[_bins(frame)].mean())


class Usual(NamedTuple):
    longest: dict[str, int]  # see `ObservationChecks`
    palettes: dict[str, Palette]  # by camera
    steps: float  # that were trained on
    instructions: Sequence[str] = ()  # likewise, or none if any is allowed

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Usual":
        bits = {c: np.frombuffer(bytes.fromhex(t), np.uint8) for c, t in values["palettes"].items()}
        palettes = {camera: Palette(np.unpackbits(own) > 0) for camera, own in bits.items()}
        return cls(values["longest"], palettes, values["steps"], values["instructions"])

    def to_json(self) -> dict[str, Any]:
        palettes = {c: np.packbits(p.is_known).tobytes().hex() for c, p in self.palettes.items()}
        return self._asdict() | {"palettes": palettes}


def sampled(frames: np.ndarray) -> np.ndarray:
    """int (B, N, 3): a coarse grid of the pixels (B, H, W, 3)."""
    stride = max(1, min(frames.shape[1:3]) // 24)
    return frames[:, ::stride, ::stride].reshape(len(frames), -1, 3).astype(int)


def _bins(frame: np.ndarray) -> np.ndarray:
    return np.ravel_multi_index(tuple(sampled(frame[None])[0].T * _BINS[0] // 256), _BINS)
