"""A finder that knows each point by the patches around it. It suits rendered scenes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from trackpolicy.points.finder import Clicked, Finder, Follow, Learned
from trackpolicy.points.finders.matching import FOUND, PatchFollower, Templates, WorkingFrame
from trackpolicy.points.finders.patch_learning import learn_templates
from trackpolicy.points.points import Points


class PatchFinder(Finder):
    """A lost point stays where it was last seen, or else where it usually starts."""

    def settings(self) -> dict[str, Any]:
        return {}

    def learn(
        self, names: list[str], clicks: Sequence[Clicked], episodes: Sequence[Iterable[np.ndarray]]
    ) -> Learned:
        clips = [[*map(WorkingFrame, frames)] for frames in episodes]
        clicked = [(WorkingFrame(frame), points) for frame, points in clicks]
        layouts = np.full((len(clips), len(names), 2), np.nan)  # working pixels in first frames
        anchors, pixels = [], {}
        for number, name in enumerate(names):
            own = [(f, f.from_stored(points[name].xy)) for f, points in clicked if name in points]
            templates = learn_templates(own, clips)
            anchors.append(templates.anchors)
            pixels[f"views.{number}"] = templates.pixels
            for row, (first, *_) in enumerate(clips):
                if (match := PatchFollower(templates)(first)).similarity >= FOUND:
                    layouts[row, number] = match.xy
            if np.isnan(layouts[:, number]).all():  # it only shows later, so its click must serve
                layouts[0, number] = own[0][1]
        return {"layouts": layouts, "anchors": np.array(anchors), **pixels}

    @staticmethod
    def follow(names: list[str], learned: Learned, device: str | None) -> Follow:
        followers = [
            PatchFollower(Templates(learned[f"views.{number}"], anchors))
            for number, anchors in enumerate(learned["anchors"].tolist())
        ]
        guesses = None

        def find(frame: np.ndarray) -> Points:
            nonlocal guesses
            picture = WorkingFrame(frame)
            similarities = np.array([follower(picture).similarity for follower in followers])
            places = np.array([f.seen.xy if f.seen else (np.nan, np.nan) for f in followers])
            if guesses is None:
                guesses = _completed(places, learned["layouts"])
            xy = picture.to_stored(np.where(np.isnan(places), guesses, places))
            return Points(names, xy, similarities.clip(0, 1), similarities >= FOUND)

        return find


def _completed(places: np.ndarray, layouts: np.ndarray) -> np.ndarray:
    """A point that is unseen at the start lies as it usually does beside its steadiest partner."""
    partners = np.concatenate([np.zeros_like(layouts[:, :1]), layouts], axis=1)  # and the frame
    known, completed = np.vstack([np.zeros(2), places]), places.copy()
    for point in np.flatnonzero(np.isnan(places[:, 0])):
        offsets = np.ma.masked_invalid(layouts[:, point, None] - partners)
        spread = offsets.var(axis=0).sum(axis=1).filled(np.inf)
        partner = np.where(np.isnan(known[:, 0]), np.inf, spread).argmin()
        completed[point] = known[partner] + offsets[:, partner].mean(axis=0)
    return completed
