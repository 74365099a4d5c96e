"""From clicks to a model of each camera's points."""

import math
from collections.abc import Sequence

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.terminal import some
from trackpolicy.datasets.recording import Recording
from trackpolicy.points.clicks import Clicks
from trackpolicy.points.finder import Finder
from trackpolicy.points.model import PointModel
from trackpolicy.points.points import Points

EPISODES = 12  # that points are learned from
_MAX_FRAMES = 200  # of one episode; a longer one is thinned


def finder_name(finder: Finder) -> str:
    return f"{type(finder).__module__}.{type(finder).__qualname__}"


def sample(ids: Sequence[str], clicks: Sequence[Clicks], count: int = EPISODES) -> list[str]:
    """The episodes to learn from: the clicked ones, and then an even spread."""
    spread = np.linspace(0, len(ids) - 1, min(count, len(ids))).round().astype(int)
    return list(dict.fromkeys([*(each.episode for each in clicks), *(ids[n] for n in spread)]))


def learn_models(
    finder: Finder, clicks: Sequence[Clicks], episodes: Sequence[Recording]
) -> dict[str, PointModel]:
    """By camera. `episodes` must include the clicked ones."""
    models = {}
    for camera in dict.fromkeys(each.camera for each in clicks):
        by_id = {episode.id: episode for episode in episodes if camera in episode.cameras}
        clicked = [
            (by_id[each.episode].frames(camera, [each.step])[0], Points.clicked(each.points))
            for each in clicks
            if each.camera == camera
        ]
        names = list(dict.fromkeys(name for _, points in clicked for name in points))
        clips = [
            each.stream(camera, range(0, len(each), math.ceil(len(each) / _MAX_FRAMES)))
            for each in by_id.values()
        ]
        models[camera] = PointModel(finder_name(finder), names, finder.learn(names, clicked, clips))
    return models


def require_found(
    models: dict[str, PointModel], episodes: Sequence[Recording], device: str | None, where: object
) -> None:
    """`where` names the store that the episodes are of."""
    for camera, model in models.items():
        own = [episode for episode in episodes if camera in episode.cameras]
        found = [model.find(episode, camera, device).visible.any(axis=0) for episode in own]
        for name, is_found in zip(model.names, np.transpose(found), strict=bool(own)):
            missing = [each.id for each, seen in zip(own, is_found, strict=True) if not seen]
            if 2 * len(missing) >= len(own):
                raise InputError(
                    f"The point {name!r} of camera {camera!r} is found in only "
                    f"{sum(is_found)} of {len(own)} episodes of {where}, and not in "
                    f"{some(missing)}. Click it in one of those with `trackpolicy annotate`, "
                    "or choose a spot that stands out from its surroundings."
                )
