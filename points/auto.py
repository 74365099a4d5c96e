"""Choosing points without clicks: on what lies elsewhere in each episode."""

from collections.abc import Sequence

import cv2
import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.recording import Recording
from trackpolicy.points.clicks import Clicks
from trackpolicy.points.finders.matching import FOUND, Templates, WorkingFrame

MOST = 4  # points on one camera

_DIFFERS = 20.0  # levels by which a pixel must differ from the usual background
_SOURCES = 3  # first frames in which candidates are looked for
_CANDIDATES = 40  # in each of them
_FOUND_SHARE = 0.8  # of the first frames
_MARGIN = 0.08  # similarity by which the best match must beat the next
_SAME_OBJECT_PX = 1.5  # two points whose offset varies less than this say the same
_SPACING_PX = 6.0


def choose_clicks(episodes: Sequence[Recording], cameras: Sequence[str]) -> list[Clicks]:
    clicks = []
    for camera in cameras:
        own = [episode for episode in episodes if camera in episode.cameras]
        firsts = [WorkingFrame(episode.frames(camera, [0])[0]) for episode in own]
        for count, (number, xy) in enumerate(_choose_points(firsts)):
            place = firsts[number].to_stored(xy).tolist()
            clicks.append(Clicks(own[number].id, 0, camera, {f"point_{count}": place}))
    if not clicks:
        raise InputError(
            f"points=auto found nothing in {len(episodes)} episodes: no spot both lies elsewhere "
            "from one first frame to the next and is recognised in most of them. Click some with "
            "`trackpolicy annotate`, and give points=FILE."
        )
    return clicks


def _choose_points(firsts: Sequence[WorkingFrame]) -> list[tuple[int, np.ndarray]]:
    """Up to `MOST` points, each as a number among the episodes' `firsts`, and a place in it."""
    background = np.median([picture.pixels for picture in firsts], axis=0)
    candidates = []
    for number, picture in enumerate(firsts[:_SOURCES]):
        differs = np.abs(picture.pixels - background).max(axis=2) > _DIFFERS
        for xy in _distinct_spots(picture, differs):
            if scored := _scored(Templates(picture.view(xy)[None]), firsts):
                candidates.append((*scored, number, xy))
    candidates.sort(key=lambda candidate: -candidate[0])
    chosen: list[tuple[float, np.ndarray, int, np.ndarray]] = []
    # First one point for each thing that moves by itself, and then a second on each.
    for allowed in (0, 1):
        for candidate in candidates:
            offsets = [np.ma.masked_invalid(candidate[1] - other[1]) for other in chosen]
            on_same_object = sum(offset.std(axis=0).max() < _SAME_OBJECT_PX for offset in offsets)
            is_apart = all(np.ma.median(np.hypot(*offset.T)) > _SPACING_PX for offset in offsets)
            if len(chosen) < MOST and on_same_object <= allowed and is_apart:
                chosen.append(candidate)
    return [(number, xy) for *_, number, xy in chosen]


def _distinct_spots(picture: WorkingFrame, mask: np.ndarray) -> np.ndarray:
    """(K, 2): where a patch changes most when it is shifted in any direction."""
    grey = [cv2.cornerMinEigenVal(plane, 7) for plane in cv2.split(picture.pixels)]
    strength = np.sum(grey, axis=0) * mask
    peaks = (strength == cv2.dilate(strength, np.ones((3, 3)))) & (strength > 0)
    rows, columns = np.nonzero(peaks)
    return np.column_stack([columns, rows])[np.argsort(-strength[peaks])[:_CANDIDATES]] * 1.0


def _scored(views: Templates, firsts: Sequence[WorkingFrame]) -> tuple[float, np.ndarray] | None:
    """How clearly it is found, and where (E, 2). None if seldom, or always in one place."""
    places, margins = np.full((len(firsts), 2), np.nan), np.zeros(len(firsts))
    for number, picture in enumerate(firsts):
        best, margins[number] = picture.clear_best(views)
        if best.similarity >= FOUND and margins[number] >= _MARGIN:
            places[number] = best.xy
    found = ~np.isnan(places[:, 0])
    if found.mean() < _FOUND_SHARE or places[found].std(axis=0).max() < _SAME_OBJECT_PX:
        return None
    return float(found.mean() + np.quantile(margins, 0.2)), places
