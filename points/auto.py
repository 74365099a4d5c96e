"""Choosing points without clicks: on what the robot handles, and where it puts it."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import cv2
import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.images import resize, resize_points, shrunk, size_of
from trackpolicy.datasets.recording import Recording
from trackpolicy.points.cameras import STILL, View, is_fixed
from trackpolicy.points.clicks import Clicks
from trackpolicy.points.handling import CHANGED, Role, Spot, with_roles

log = logging.getLogger(__name__)

MOST = 6  # points of one task on one camera

_PIXELS, _FRAMES = 320 * 192, 24  # of each episode, that are looked at
_RIVALS = 5  # look-alikes in its own frame
_EDGE = 0.12  # of the frame's width
_USUALLY = 0.5  # the share of the episodes in which a thing that is not carried must matter


class Scene(NamedTuple):
    """An episode's first frame."""

    frame: np.ndarray
    spots: list[Spot]
    things: np.ndarray  # int (H, W): numbers what varies between episodes, or is gone in the end

    def on_one_thing(self, first: Spot, second: Spot) -> bool:
        own, other = (self.things[*spot.xy.astype(int)[::-1]] for spot in (first, second))
        return own == other != 0 or np.hypot(*(first.xy - second.xy)) < first.radius + second.radius

    def inside(self, spot: Spot) -> float:
        """Under 1 near the frame's edge, beyond which the spot may lie in another episode."""
        corner = np.array(self.frame.shape[1::-1]) - 1
        return min(1.0, float(np.min([spot.xy, corner - spot.xy]) / (_EDGE * corner[0])))

    def rivals(self, spot: Spot) -> int:
        alike = (s for s in self.spots if spot.unlike(s) < 1 and s.contrast > 0.5 * spot.contrast)
        return sum(not self.on_one_thing(spot, each) for each in alike)

    def counterparts(self, spot: Spot, frame: np.ndarray) -> Iterator[Spot]:
        """Where a `spot` of another `frame` may lie here, by its colour or its surroundings."""
        same = min((s for s in self.spots if s.role), key=spot.unlike, default=None)
        if same and spot.unlike(same) < (1 if same.role == Role.CARRIED else 1.5):
            yield same
        reach = math.ceil(spot.radius) + 2
        patch = cv2.getRectSubPix(frame, (2 * reach + 1,) * 2, spot.xy.tolist())
        padded = cv2.copyMakeBorder(self.frame, reach, reach, reach, reach, cv2.BORDER_REPLICATE)
        error, _, xy, _ = cv2.minMaxLoc(cv2.matchTemplate(padded, patch, cv2.TM_SQDIFF))
        if error < 0.5 * patch.var(axis=(0, 1)).mean() * patch.size:
            yield spot._replace(xy=np.array(xy, float), role=Role.NONE)


def choose_clicks(tasks: Sequence[Sequence[Recording]], cameras: Sequence[str]) -> list[Clicks]:
    """Each task has its own episodes, and gets its own points."""
    clicks, names = [], (f"point_{number}" for number in count())
    for camera in cameras:
        for episodes in tasks:
            own = [episode for episode in episodes if camera in episode.cameras]
            chosen: dict[str, dict[str, list[float] | None]] = {}
            for episode, xy in _places(own, camera):
                chosen.setdefault(episode, {})[next(names)] = xy
            clicks += [Clicks(episode, 0, camera, points) for episode, points in chosen.items()]
    if not clicks:
        raise InputError(
            f"points=auto found nothing in {sum(map(len, tasks))} episodes. On no fixed camera "
            "does a thing leave its place, or the robot go to one that lies elsewhere each time. "
            "Click some points with `trackpolicy annotate`, and give points=FILE."
        )
    return clicks


def _places(episodes: Sequence[Recording], camera: str) -> Iterator[tuple[str, list[float]]]:
    """An episode's id, and a stored pixel of its first frame."""
    clips = [_clip(episode, camera) for episode in episodes]
    if 2 * sum(map(is_fixed, clips)) <= len(clips):
        log.info("points=auto leaves out the camera %s, which moves", camera)
        return
    for number, spot in _choose([*map(_scene, clips, _varying([clip[0] for clip in clips]))]):
        sizes = size_of(clips[number][0]), episodes[number].frame_size(camera)
        yield episodes[number].id, resize_points(spot.xy, *sizes).tolist()


def _clip(episode: Recording, camera: str) -> list[np.ndarray]:
    """Most of its frames are early ones, which tell the robot from what waits for it."""
    steps = sorted({round((len(episode) - 1) * n**2) for n in np.linspace(0, 1, _FRAMES)})
    size = shrunk(episode.frame_size(camera), _PIXELS)
    return [np.array(resize(frame, size)) for frame in episode.stream(camera, steps)]


def _scene(clip: list[np.ndarray], varies: np.ndarray) -> Scene:
    changed = cv2.absdiff(clip[0], clip[-1]).max(axis=2) > CHANGED
    things = (varies if varies.any() else changed).astype(np.uint8)
    _, things = cv2.connectedComponents(cv2.morphologyEx(things, cv2.MORPH_CLOSE, np.ones((3, 3))))
    return Scene(clip[0], with_roles(clip, varies), things)


def _varying(firsts: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """For each first frame, bool (H, W): where it differs from most others, seen from its place."""
    views = [*map(View.of, firsts)]
    for own, view in zip(firsts, views, strict=True):
        votes, (height, width) = [np.zeros(own.shape[:2], bool)], size_of(own)
        for other, other_view in zip(firsts, views, strict=True):
            if other is own or other.shape != own.shape:
                continue
            low = high = other
            if (match := other_view.match(view)) and match.distance > STILL / 3:
                motion, edge = match.motion, cv2.BORDER_REPLICATE
                other = cv2.warpPerspective(other, motion, (width, height), borderMode=edge)
                parallax = np.ones((3 + 2 * round(0.1 * match.distance * width),) * 2)
                low, high = cv2.erode(other, parallax), cv2.dilate(other, parallax)
            beyond = np.maximum(cv2.subtract(own, high), cv2.subtract(low, own))
            votes.append(beyond.max(axis=2) > CHANGED)
        yield np.mean(votes, axis=0) >= 0.45


def _choose(scenes: Sequence[Scene]) -> Iterator[tuple[int, Spot]]:
    """One spot on each thing that matters, with the number of its scene."""
    left = [[spot for spot in scene.spots if spot.role] for scene in scenes]
    rivals = {id(s): scene.rivals(s) for scene, own in zip(scenes, left, strict=True) for s in own}
    for _ in range(MOST):
        ranked = []
        for number, spot in ((number, spot) for number, own in enumerate(left) for spot in own):
            nearest = [min(own, key=spot.unlike) for own in left if own]
            alike = [each for each in nearest if spot.unlike(each) < 1]
            is_plain = spot.role == Role.CARRIED and spot.contrast > CHANGED
            if len(alike) >= _USUALLY * len(left) or (is_plain and not rivals[id(spot)]):
                # The most typical look of the most striking spot.
                merits = (s.role * s.contrast * (2 - spot.unlike(s)) for s in alike)
                merit = sum(merits) * scenes[number].inside(spot)
                ranked.append((merit / (1 + rivals[id(spot)]) ** 0.25, number, spot))
        if not ranked:
            return
        _, number, chosen = max(ranked, key=lambda each: each[0])
        yield number, chosen
        if chosen.role == Role.CARRIED:  # others then need a spot with a colour, or with few rivals
            for own in left:
                own[:] = [
                    s
                    for s in own
                    if s.role > Role.GONE or np.ptp(s.colour) > CHANGED or rivals[id(s)] <= _RIVALS
                ]
        for scene, own in zip(scenes, left, strict=True):
            for same in scene.counterparts(chosen, scenes[number].frame):
                # What is carried away from beside another thing is no part of that.
                is_apart = [s.role == Role.CARRIED != same.role for s in own]
                own[:] = [
                    s
                    for s, apart in zip(own, is_apart, strict=True)
                    if apart or not scene.on_one_thing(same, s)
                ]
