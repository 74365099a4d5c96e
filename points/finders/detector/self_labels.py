"""The labels that the detector gives itself in whole episodes. Positions are complex numbers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from trackpolicy.points.finders.detector.labels import Label
from trackpolicy.points.finders.detector.network import HeatmapNetwork

_FAINT = 0.2  # a lower peak is not even false
_SURE, _MARGIN = 0.7, 0.3  # a label's probability, and by how much it beats any other peak
_REACH, _REACH_PX = 0.12, 24.0  # from a label to the next: a share of the width, and at most
_SAME_PX = 2.0
_LASTING = 0.25  # of an episode's frames, that must show an impostor

Clip = Sequence[np.ndarray]  # T frames of an episode, in order


class _Sighting(NamedTuple):
    """Of N points in a clip. Places are NaN where there is none."""

    peaks: np.ndarray  # (T, N, K)
    heights: np.ndarray  # (T, N, K)
    places: np.ndarray  # (T, N): where each surely shows
    beneath: np.ndarray  # (T, N): where each lies covered


class SelfLabels:
    """Where an object is absent, the surest peak is an impostor, which must not be learned as it.

    It gives itself away by lying still, with another colour, while the object is handled elsewhere.
    """

    def __init__(self, clicks: list[Label], clips: list[Clip]) -> None:
        self._clicks, self._clips, self._radii = clicks, clips, clicks[0].radii
        # Places (T, N) in each clip. They are kept, since the network soon stops seeing them.
        self._impostors = [np.full((len(c), len(self._radii)), np.nan, complex) for c in clips]

    def __call__(self, network: HeatmapNetwork) -> Iterator[Label]:
        sightings = [_sighting(network, clip) for clip in self._clips]
        for point in range(len(self._radii)):
            self._unmask(point, sightings)
        for episode in zip(self._clips, sightings, self._impostors, strict=True):
            yield from self._labels(*episode)

    def _unmask(self, point: int, sightings: list[_Sighting]) -> None:
        """If the point proves to have impostors, trust only where it is handled in its colour."""
        paths = [seen.places[:, point] for seen in sightings]
        moves = np.array([_moves(path, self._radii[point]) for path in paths], bool)
        pairs = zip(self._clips, paths, strict=True)
        is_unlike = np.array([self._is_unlike(point, clip, path) for clip, path in pairs], bool)
        is_trusted = moves & ~is_unlike
        has_impostors = (is_unlike & ~moves).any() or any(c.lacks(point) for c in self._clicks)
        has_impostors |= any(np.isfinite(each[:, point]).any() for each in self._impostors)
        if has_impostors and is_trusted.any():
            for number in np.flatnonzero(is_unlike):
                self._impostors[number][:, point] = paths[number]
            for number in np.flatnonzero(~is_trusted):
                seen = sightings[number]
                seen.places[:, point] = seen.beneath[:, point] = np.nan

    def _is_unlike(self, point: int, clip: Clip, path: np.ndarray) -> bool:
        """Whether a `path` (T,) lasts, and never has a colour that was clicked."""
        steps = np.flatnonzero(np.isfinite(path)).tolist()
        own = [click for click in self._clicks if click.shows(point)]
        alike = (click.has_colour(point, clip[t], path[t]) for t in steps for click in own)
        return len(steps) > _LASTING * len(clip) and not any(alike)

    def _labels(self, clip: Clip, seen: _Sighting, impostors: np.ndarray) -> Iterator[Label]:
        known = np.isfinite(seen.places) | np.isfinite(seen.beneath) | np.isfinite(impostors)
        for step in np.flatnonzero(known.any(axis=1)).tolist():
            label = Label(clip[step], seen.places[step], known[step], self._radii)
            label.twins = {n: [place] for n, place in _by_point(seen.beneath[step]).items()}
            label.impostors = _by_point(impostors[step])
            add_false_peaks(label, seen.peaks[step], seen.heights[step])
            yield label


def peaks_of(network: HeatmapNetwork, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Places and probabilities (N, K), the highest first."""
    with torch.inference_mode():
        xy, probability = network.peaks(torch.from_numpy(frame.astype(np.float32)))
    return xy.numpy() @ [1, 1j], probability.numpy()


def add_false_peaks(label: Label, peaks: np.ndarray, heights: np.ndarray) -> None:
    for point in np.flatnonzero(label.known).tolist():
        label.add_rivals(point, peaks[point, heights[point] > _FAINT])
        if label.lacks(point) and heights[point, 0] > _FAINT:
            label.impostors[point] = peaks[point, 0]


def _moves(path: np.ndarray, radius: float) -> bool:
    shown = path[np.isfinite(path)]
    return bool((np.abs(shown - shown[:1]) > 2 * radius).any())


def _by_point(places: np.ndarray) -> dict[int, complex]:
    return {point: place for point, place in enumerate(places) if np.isfinite(place)}


def _sighting(network: HeatmapNetwork, clip: Clip) -> _Sighting:
    peaks, heights = map(np.stack, zip(*(peaks_of(network, frame) for frame in clip), strict=True))
    best, rival = heights[..., 0], heights[..., 1:].max(axis=2)
    places = np.where((best >= _SURE) & (best - rival >= _MARGIN), peaks[..., 0], np.nan)
    reach = min(_REACH_PX, _REACH * clip[0].shape[1])
    places, beneath = np.transpose([_continuous(own, reach) for own in places.T], (1, 2, 0))
    return _Sighting(peaks, heights, places, beneath)


def _continuous(places: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """Of one point's sure `places` (T,), those that it can have reached from one to the next.

    Also where it lies in between, if it is seen there before and after. It is then nowhere else.
    """
    kept, beneath = np.full((2, len(places)), np.nan, complex)
    firsts = np.flatnonzero(np.abs(np.diff(places)) < reach)
    last = firsts[0] if len(firsts) else len(places)
    for step in range(last, len(places)):
        if (gap := abs(places[step] - places[last])) < reach * min(3, (step - last or 1) ** 0.5):
            beneath[last + 1 : step] = places[last] if gap < _SAME_PX else np.nan
            kept[step], last = places[step], step
    return kept, beneath
