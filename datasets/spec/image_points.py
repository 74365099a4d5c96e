"""Inputs and labels that are points on a camera, wherever they came from."""

from dataclasses import dataclass, field

import numpy as np

from trackpolicy.datasets.images import Size
from trackpolicy.datasets.spec.fields import Window
from trackpolicy.datasets.spec.normalization import Affine


@dataclass(frozen=True)
class ImagePoints:
    """Positions (..., 2) on `camera`, in stored pixels unless there is an `extent`."""

    camera: str
    extent: tuple[float, float] | None = None  # x and y that span the frame, in a source's units
    track_set: str | None = None  # that holds them; by default the array of their key does
    names: list[str] = field(default_factory=list)  # only where a finder gives them, live too
    centred: bool = False  # a network measures each from its own usual place
    flagged: bool = False  # a network is told which of them are seen
    depth: str | None = None  # a depth map among the inputs. A network gets it at these points
    follows_frames: bool = True  # in augmentation, and for a track predictor to be asked about

    def to_pixels(self, size: Size, stored: Size) -> Affine:
        """From these positions, on a camera of the size `stored`, to the pixels of `size`."""
        scale = np.array(size[::-1]) / (self.extent or stored[::-1])
        return Affine(scale, (0 if self.extent else 0.5) * scale - 0.5)


def pack_points(xy: np.ndarray, confidence: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """float32 (..., N, 4), which can be gathered and stacked like any array."""
    return np.concatenate([xy, confidence[..., None], visible[..., None]], -1, dtype=np.float32)


def unpack_points(window: Window, key: str, packed: np.ndarray) -> None:
    window["obs"][key] = packed[..., :2].copy()
    window.setdefault("confidence", {})[key] = packed[..., 2]
    window.setdefault("visible", {})[key] = packed[..., 3] > 0


def frame_statistics(size: Size) -> dict[str, list[float]]:
    """Those of points spread evenly over a frame."""
    last = np.array(size[::-1]) - 1.0
    shares = {"min": 0, "q01": 0.01, "mean": 0.5, "median": 0.5, "q99": 0.99, "max": 1}
    return {name: (last * share).tolist() for name, share in (shares | {"std": 12**-0.5}).items()}
