"""From clicks to a model of each camera's points."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from tqdm import tqdm

from trackpolicy.common.errors import InputError
from trackpolicy.common.terminal import some
from trackpolicy.datasets.recording import Recording
from trackpolicy.points.clicks import Clicks
from trackpolicy.points.finder import Finder, Learned
from trackpolicy.points.model import PointModel
from trackpolicy.points.points import Points

EPISODES = 12  # that points are learned from
_MAX_FRAMES = 200  # of one episode; a longer one is thinned

Load = Callable[[str], Recording]  # from an episode's id


def finder_name(finder: Finder) -> str:
    return f"{type(finder).__module__}.{type(finder).__qualname__}"


def sample(ids: Sequence[str], clicks: Sequence[Clicks], count: int = EPISODES) -> list[str]:
    """Some of `ids`: the clicked ones, and then an even spread."""
    spread = np.linspace(0, len(ids) - 1, min(count, len(ids))).round().astype(int)
    clicked = [each.episode for each in clicks if each.episode in ids][:count]
    return list(dict.fromkeys([*clicked, *(ids[n] for n in spread)]))


def learn_models(
    finder: Finder, clicks: Sequence[Clicks], episodes: Sequence[Recording], load: Load
) -> dict[str, PointModel]:
    """By camera. Of a clicked episode that is not among `episodes`, only that frame is used."""
    shape = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(
        desc="Learning the points", total=1, bar_format=shape, disable=None, leave=False
    ) as bar:
        for share, models in draft_models(finder, clicks, episodes, load):  # noqa: B007
            bar.update(share - bar.n)
    return models


def draft_models(
    finder: Finder, clicks: Sequence[Clicks], episodes: Sequence[Recording], load: Load
) -> Iterator[tuple[float, dict[str, PointModel]]]:
    """The share of the work that is done, and the models so far. The cameras take turns."""
    shares = dict.fromkeys((each.camera for each in clicks), 0.0)
    turns, models = deque(_lesson(finder, c, clicks, episodes, load) for c in shares), {}
    while turns:
        camera, names, drafts = turn = turns.popleft()
        if draft := next(drafts, None):
            turns.append(turn)
            shares[camera], learned = draft
            models[camera] = PointModel(finder_name(finder), names, learned)
            yield sum(shares.values()) / len(shares), dict(models)


def _lesson(
    finder: Finder, camera: str, clicks: Sequence[Clicks], episodes: Sequence[Recording], load: Load
) -> tuple[str, list[str], Iterator[tuple[float, Learned]]]:
    own = [each for each in clicks if each.camera == camera]
    clicked = [(load(c.episode).frames(camera, [c.step])[0], Points.clicked(c.points)) for c in own]
    names = list(dict.fromkeys(name for each in own for name in each.points))
    shown = {name for each in own for name, xy in each.points.items() if xy}
    for name in (name for each in own for name, xy in each.points.items() if not xy):
        marked = f"The point {name!r} of {camera!r} is marked as not showing"
        if name not in shown:
            raise InputError(f"{marked}, and is clicked nowhere. Click it where it shows.")
        if not finder.learns_absence:
            raise InputError(f"{marked}, which only finder=detector learns from. Remove that mark.")
    clips = [each.stream(camera, _thinned(each)) for each in episodes if camera in each.cameras]
    return camera, names, finder.drafts(names, clicked, clips)


def _thinned(episode: Recording) -> range:
    return range(0, len(episode), math.ceil(len(episode) / _MAX_FRAMES))


def require_found(
    models: dict[str, PointModel], episodes: Sequence[Recording], device: str | None, where: object
) -> None:
    """An object may be missing from some episodes, but not from all. `where` names their store."""
    for camera, model in models.items():
        own, unseen = [each for each in episodes if camera in each.cameras], model.names
        for episode in own:
            follow = model.follow(device)
            for found in map(follow, episode.stream(camera, _thinned(episode))):
                if not (unseen := [name for name in unseen if not found[name].visible]):
                    break
            if not unseen:
                break
        if own and unseen:
            raise InputError(
                f"The point {unseen[0]!r} of camera {camera!r} is found in none of "
                f"{some([each.id for each in own])} of {where}. Click it in one of those with "
                "`trackpolicy annotate`, on a spot that stands out from its surroundings."
            )
