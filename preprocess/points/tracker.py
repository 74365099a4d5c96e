"""From clicks to models of their points, and from those to a track set."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.hashing import stable_hash
from trackpolicy.datasets.images import resize_points
from trackpolicy.datasets.points.finder import Points
from trackpolicy.datasets.points.matching import Picture
from trackpolicy.datasets.points.models import PointModel
from trackpolicy.datasets.recording import Recording
from trackpolicy.datasets.tracks import Segment
from trackpolicy.preprocess.points.auto import choose_points
from trackpolicy.preprocess.points.clicks import Clicks
from trackpolicy.preprocess.points.learning import learn_patches
from trackpolicy.preprocess.points.rigid import learn_rigid
from trackpolicy.preprocess.trackers.tapnext import TapNext

VERSION = 1  # raise it when the same clicks give other points
EPISODES = 12  # that points are learned from
_MAX_PICTURES = 200  # of one episode; a longer one is thinned


def point_set_name(
    choice: list[Clicks] | list[str], rigid: bool = False, tracker: TapNext | None = None
) -> str:
    """From the clicks, or from the cameras on which points are chosen automatically."""
    weights = [tracker.weights.sha256, tracker.weights.options] if tracker else []
    return f"points-{stable_hash(VERSION, choice, rigid, *weights)[:8]}"


def models_path(store: Path, name: str) -> Path:
    return store / "points" / f"{name}.npz"


def sample(ids: Sequence[str], clicks: Sequence[Clicks], count: int = EPISODES) -> list[str]:
    """The episodes to learn from: the clicked ones, and then an even spread."""
    spread = np.linspace(0, len(ids) - 1, min(count, len(ids))).round().astype(int)
    return list(dict.fromkeys([*(each.episode for each in clicks), *(ids[n] for n in spread)]))


def choose_clicks(episodes: Sequence[Recording], cameras: Sequence[str]) -> list[Clicks]:
    clicks = []
    for camera in cameras:
        own = [episode for episode in episodes if camera in episode.cameras]
        firsts = [Picture(episode.frames(camera, [0])[0]) for episode in own]
        for count, (number, xy) in enumerate(choose_points(firsts)):
            stored = resize_points(xy, firsts[number].size, own[number].frame_size(camera))
            clicks.append(Clicks(own[number].id, 0, camera, {f"point_{count}": stored.tolist()}))
    if not clicks:
        raise InputError(
            f"points=auto found nothing in {len(episodes)} episodes: no spot both lies elsewhere "
            "from one first frame to the next and is recognised in most of them. Click some with "
            "`trackpolicy annotate`, and give points=FILE."
        )
    return clicks


def learn_models(
    clicks: Sequence[Clicks],
    episodes: Sequence[Recording],
    rigid: bool = False,
    tracker: TapNext | None = None,
) -> dict[str, PointModel]:
    """By camera. `episodes` must include the clicked ones."""
    cameras = dict.fromkeys(each.camera for each in clicks)
    return {
        camera: _learn([c for c in clicks if c.camera == camera], episodes, camera, rigid, tracker)
        for camera in cameras
    }


def require_found(models: dict[str, PointModel], episodes: Sequence[Recording]) -> None:
    for camera, model in models.items():
        own = [episode for episode in episodes if camera in episode.cameras]
        found = sum(find_points(model, episode, camera).visible.any(axis=0) for episode in own)
        for name, count in zip(model.names, np.asarray(found).tolist(), strict=True):
            if 2 * count <= len(own) and count < len(own):
                raise InputError(
                    f"The point {name!r} of camera {camera!r} is found in only {count} of "
                    f"{len(own)} episodes. Choose a spot that stands out from its surroundings, "
                    "or click it in more frames with `trackpolicy annotate`."
                )


def find_points(model: PointModel, episode: Recording, camera: str) -> Points:
    """(T, N, ...), just as a policy would find them live."""
    return Points.stack(map(model.finder(), episode.stream(camera)))


@dataclass(frozen=True)
class PointTracker:
    """What preparation runs on each episode. A point's group is its name."""

    models: dict[str, PointModel]

    def settings(self) -> dict[str, Any]:
        arrays = [np.asarray(a) for model in self.models.values() for a in model.arrays().values()]
        looks = stable_hash([values.tobytes().hex() for values in arrays])
        names = {camera: model.names for camera, model in self.models.items()}
        return {"points": names, "version": VERSION, "looks": looks}

    def __call__(self, episode: Recording) -> tuple[dict[str, list[Segment]], dict[str, float]]:
        segments, metrics = {}, dict[str, float]()
        for camera in (camera for camera in self.models if camera in episode.cameras):
            names = self.models[camera].names
            xy, confidence, visible = find_points(self.models[camera], episode, camera)
            first = visible.argmax(axis=0)
            queries = np.column_stack([first, xy[first, np.arange(len(names))]]).astype(np.float32)
            segments[camera] = [Segment(xy, visible, 0, queries, np.array(names), confidence)]
            for figure, values in (("visible_share", visible), ("confidence", confidence)):
                means = zip(names, values.mean(axis=0).tolist(), strict=True)
                metrics |= {f"{camera}/{name}/{figure}": mean for name, mean in means}
        return segments, metrics


def _learn(
    clicks: list[Clicks],
    episodes: Sequence[Recording],
    camera: str,
    rigid: bool,
    tracker: TapNext | None,
) -> PointModel:
    by_id = {episode.id: episode for episode in episodes if camera in episode.cameras}
    frames = [by_id[each.episode].frames(camera, [each.step])[0] for each in clicks]
    if tracker:
        return tracker.point_model([(f, c.points) for f, c in zip(frames, clicks, strict=True)])
    pictures = [
        [*map(Picture, e.stream(camera, range(0, len(e), -(-len(e) // _MAX_PICTURES))))]
        for e in by_id.values()
    ]
    clicked = []
    for frame, each in zip(frames, clicks, strict=True):
        picture, xy = Picture(frame), np.array([*each.points.values()])
        places = resize_points(xy, (frame.shape[0], frame.shape[1]), picture.size)
        clicked.append((picture, dict(zip(each.points, places, strict=True))))
    if rigid:
        return learn_rigid(clicked, [picture for episode in pictures for picture in episode])
    return learn_patches(clicked, pictures)
