"""The detector as a finder. Its own pixels are those of a frame shrunk to a working size."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import cv2
import numpy as np

from trackpolicy.common.checks import check_fields
from trackpolicy.datasets.images import resize, resize_points, shrunk, size_of
from trackpolicy.points.finder import Clicked, Finder, Follow, Learned
from trackpolicy.points.finders.matching import RADIUS, Templates, WorkingFrame
from trackpolicy.points.points import Points

_FRAMES = 30  # of each episode, that it learns from
_REFINED_PX, _ALIKE = 2, 0.9  # a clicked patch that is this near and this similar gives the place


@dataclass
class DetectorFinder(Finder):
    """A lost point stays where it was last seen, or else where it usually starts."""

    steps: int = 800
    pixels: int = 320 * 192  # a frame with more is shrunk
    seed: int = 0

    def __post_init__(self) -> None:
        check_fields(self, "finder.", steps=10, pixels=48 * 48)

    def settings(self) -> dict[str, Any]:
        return asdict(self)

    def learn(
        self, names: list[str], clicks: Sequence[Clicked], episodes: Sequence[Iterable[np.ndarray]]
    ) -> Learned:
        from trackpolicy.points.finders.detector.crops import Label
        from trackpolicy.points.finders.detector.training import train_detector

        size = shrunk(size_of(clicks[0][0]), self.pixels)
        labels = []
        for frame, points in clicks:
            xy = np.array([points[n].xy if n in points else (np.nan, np.nan) for n in names])
            labels.append(Label(resize(frame, size), resize_points(xy, size_of(frame), size)))
        clips = []
        for frames in episodes:
            clip = [resize(frame, size) for frame in frames]
            clips.append(clip[:: math.ceil(len(clip) / _FRAMES)])
        network = train_detector(labels, clips, self.steps, self.seed)
        learned = {f"weights.{key}": value.numpy() for key, value in network.state_dict().items()}
        usual = []
        for number in range(len(names)):
            own = [(each.frame, each.xy[number]) for each in labels if each.xy[number, 0] >= -1]
            learned[f"patches.{number}"] = np.stack([_patch(*each) for each in own])
            usual.append(own[0][1])
        return learned | {"size": np.array(size), "usual": np.array(usual)}

    @staticmethod
    def follow(names: list[str], learned: Learned, device: str | None) -> Follow:
        import torch

        from trackpolicy.points.finders.detector.following import PeakFollower
        from trackpolicy.points.finders.detector.network import HeatmapNetwork

        with torch.random.fork_rng(devices=[]):
            network = HeatmapNetwork(len(names), batch_norm=False)
        weights = {key: torch.tensor(learned[f"weights.{key}"]) for key in network.state_dict()}
        network.load_state_dict(weights)
        network.to(memory_format=torch.channels_last)
        size, followers = tuple(learned["size"].tolist()), [*map(PeakFollower, learned["usual"])]
        patches = [Templates(learned[f"patches.{number}"]) for number in range(len(names))]

        def find(frame: np.ndarray) -> Points:
            small = resize(frame, size)
            seen = [follow(p) for follow, p in zip(followers, network.peaks(small), strict=True)]
            for follower, own, (_, is_seen) in zip(followers, patches, seen, strict=True):
                if is_seen:
                    follower.xy = _refined(small, follower.xy, own)
            xy = resize_points(np.array([each.xy for each in followers]), size, size_of(frame))
            return Points(names, xy, *map(np.array, zip(*seen, strict=True)))

        return find


def _around(frame: np.ndarray, xy: np.ndarray) -> tuple[WorkingFrame, np.ndarray]:
    """Just enough of the frame to match a patch near `xy`, and the place of its corner."""
    reach, centre = RADIUS + _REFINED_PX + 4, xy.round()
    crop = cv2.getRectSubPix(frame, (2 * reach + 1,) * 2, centre.tolist())
    return WorkingFrame(crop), centre - reach


def _patch(frame: np.ndarray, xy: np.ndarray) -> np.ndarray:
    crop, corner = _around(frame, xy)
    return crop.view(xy - corner)


def _refined(frame: np.ndarray, xy: np.ndarray, patches: Templates) -> np.ndarray:
    crop, corner = _around(frame, xy)
    match = crop.within(patches, xy - corner, _REFINED_PX)
    return match.xy + corner if match.similarity >= _ALIKE else xy
