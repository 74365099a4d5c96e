"""The detector as a finder. Its own pixels are those of a frame shrunk to a working size."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from trackpolicy.common.checks import check_fields
from trackpolicy.datasets.images import resize, resize_points, shrunk, size_of
from trackpolicy.points.blobs import blob_radius
from trackpolicy.points.finder import Clicked, Finder, Follow, Learned
from trackpolicy.points.points import Points

_USUAL_PIXELS, _MOST_PIXELS = 320 * 192, 1280 * 720  # of a working frame
_SMALLEST_PX = 4.0  # the radius that a clicked thing keeps in it
_LARGEST_PX = 16.0  # the network sees little beyond this radius
_FRAMES = 32  # of each episode, that it learns from at the usual size
_POINTS = 6  # that `steps` are enough for. More take longer, in proportion
_PATCHES = 4  # clicks of one point that refine its place


@dataclass
class DetectorFinder(Finder):
    """A lost point stays where it was last seen, or else where it was first clicked."""

    steps: int = 800
    pixels: int | None = None  # a frame with more is shrunk; by default, as far as the clicks allow
    seed: int = 0

    learns_absence = True

    def __post_init__(self) -> None:
        check_fields(self, "finder.", steps=10, pixels=48 * 48)

    def settings(self) -> dict[str, Any]:
        return asdict(self)

    def learn(
        self, names: list[str], clicks: Sequence[Clicked], episodes: Sequence[Iterable[np.ndarray]]
    ) -> Learned:
        return deque(self.drafts(names, clicks, episodes), maxlen=1)[0][1]

    def drafts(
        self, names: list[str], clicks: Sequence[Clicked], episodes: Sequence[Iterable[np.ndarray]]
    ) -> Iterator[tuple[float, Learned]]:
        from trackpolicy.points.finders.detector.labels import Label
        from trackpolicy.points.finders.detector.refining import patch_at
        from trackpolicy.points.finders.detector.training import train_detector

        stored = size_of(clicks[0][0])
        radii = np.array([_radius(name, clicks) for name in names])
        needed = int(math.prod(stored) * (_SMALLEST_PX / radii.min()) ** 2)
        size = shrunk(stored, self.pixels or min(max(needed, _USUAL_PIXELS), _MOST_PIXELS))
        radii, labels = (radii * size[0] / stored[0]).clip(2, _LARGEST_PX), []
        for frame, points in clicks:
            xy = np.array([points[n].xy if n in points else (np.nan, np.nan) for n in names])
            places = resize_points(xy, size_of(frame), size) @ [1, 1j]
            labels.append(Label(resize(frame, size), places, np.isin(names, points.names), radii))
        usual, patches = [], []
        for point in range(len(names)):
            own = [label for label in labels if label.shows(point)]
            places = [(label.places[point].real, label.places[point].imag) for label in own]
            looks = [patch_at(x.frame, xy) for x, xy in zip(own, places[:_PATCHES], strict=False)]
            usual.append(places[0])
            patches.append(looks)
        count = max(map(len, patches))
        patches = [(own * count)[:count] for own in patches]
        fixed = {"size": np.array(size), "usual": np.array(usual, np.float32)}
        fixed["patches"] = np.array(patches)
        most = max(8, min(_FRAMES, _FRAMES * _USUAL_PIXELS // math.prod(size)))
        clips = (_spread((resize(frame, size) for frame in each), most) for each in episodes)
        steps = round(self.steps * max(1, len(names) / _POINTS))
        for share, network in train_detector(labels, clips, steps, self.seed):
            weights = {f"weights.{k}": v.numpy() for k, v in network.state_dict().items()}
            yield share, fixed | weights

    @staticmethod
    def follow(names: list[str], learned: Learned, device: str | None) -> Follow:
        import torch

        from trackpolicy.points.finders.detector.graph import DetectorGraph

        graph = DetectorGraph(learned)
        memory = graph.fresh

        def find(frame: np.ndarray) -> Points:
            nonlocal memory
            with torch.inference_mode():
                small = torch.from_numpy(resize(frame, graph.size).astype(np.float32))
                confidence, seen, memory = graph(small, memory)
            xy = resize_points(memory.xy.numpy(), graph.size, size_of(frame))
            return Points(names, xy, confidence.numpy(), seen.numpy())

        return find


def _radius(name: str, clicks: Sequence[Clicked]) -> float:
    shown = ((frame, points[name]) for frame, points in clicks if name in points)
    return next(blob_radius(frame, point.xy) for frame, point in shown if point.visible)


def _spread(frames: Iterable[np.ndarray], most: int) -> list[np.ndarray]:
    """Up to `most` of them, evenly spaced, without ever holding more."""
    kept, stride = [], 1
    for number, frame in enumerate(frames):
        if number % stride == 0:
            kept.append(np.array(frame))  # a reader may reuse its buffer
        if len(kept) > most:
            kept, stride = kept[::2], 2 * stride
    return kept
