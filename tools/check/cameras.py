"""Fixed cameras that were moved, between episodes or during one."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trackpolicy.points.cameras import STILL, View, is_fixed, typical
from trackpolicy.tools.check.findings import WARNING, Finding
from trackpolicy.tools.check.signals import EpisodeSignals

_LEAST_PX = 2.0
_COMPARED = 20  # episodes, among which the usual place is looked for
_TRIES = 3  # earlier episodes that one is matched with, in case one shows another scene


class _Place(NamedTuple):
    episode: str
    shifts: np.ndarray  # (K, 2): of some of the anchor's landmarks, as a share of the width


class MovedCameras:
    def __init__(self) -> None:
        self._fixed: dict[str, list[bool]] = defaultdict(list)
        self._scenes: dict[str, list[tuple[View, list[_Place]]]] = defaultdict(list)
        self._bumps: dict[str, list[tuple[str, float, int]]] = defaultdict(list)

    def add(self, signals: EpisodeSignals) -> None:
        name = signals.episode.id
        for camera, video in signals.videos.items():
            self._fixed[camera].append(is_fixed(video.samples))
            first, last = View.of(video.samples[0]), View.of(video.samples[-1])
            if match := first.match(last):
                self._bumps[camera].append((name, match.distance, first.size[1]))
            for anchor, places in self._scenes[camera]:
                if match := anchor.match(first):
                    places.append(_Place(name, match.shifts[:: len(match.shifts) // 16 + 1]))
                    break
            else:
                if len(self._scenes[camera]) < _TRIES and (match := first.match(first)):
                    place = _Place(name, match.shifts[:: len(match.shifts) // 16 + 1])
                    self._scenes[camera].append((first, [place]))

    def findings(self) -> Iterator[Finding]:
        for camera in (camera for camera, own in self._fixed.items() if np.mean(own) > 0.5):
            moves = [
                (*bump, "between its first frame and its last") for bump in self._bumps[camera]
            ]
            for anchor, places in self._scenes[camera]:
                some = places[:: len(places) // _COMPARED + 1]
                usual = min(some, key=lambda a: sum(typical(a.shifts - b.shifts) for b in some))
                since = f"from where it is in {usual.episode}"
                moves += [
                    (each.episode, typical(each.shifts - usual.shifts), anchor.size[1], since)
                    for each in places
                ]
            for episode, share, width, since in moves:
                if share > STILL and share * width > _LEAST_PX:
                    far = f"{share * width:.0f} pixels ({share:.1%} of the width)"
                    message = f"The camera has moved by {far} {since}."
                    yield Finding("moved_camera", WARNING, episode, camera, None, message)
