"""The points file: where named points lie in a few frames. docs/points.md has its form."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import suggest
from trackpolicy.datasets.guards import read_json, same_number_id
from trackpolicy.datasets.recording import Recording
from trackpolicy.datasets.tracks import inside

_MAX_POINTS, _MAX_FRAMES = 64, 1000  # on one camera; in one file
_KEYS = ("episode", "step", "camera", "points")
_EXAMPLE = (
    '{"frames": [{"episode": 0, "step": 0, "camera": "image", "points": {"cup": [59, 102]}}]}'
)


class Clicks(NamedTuple):
    """On one frame."""

    episode: str
    step: int
    camera: str
    points: dict[str, list[float] | None]  # x and y in the frame's pixels; None if it does not show


def read_clicks(
    file: Path, ids: list[str], load: Callable[[str], Recording], excluded: Collection[str] = ()
) -> list[Clicks]:
    """`ids` are the episodes in order, and `load(id)` gives one as a Recording."""
    return parse_clicks(read_json(file), ids, load, str(file), True, excluded)


def parse_clicks(
    content: Any,
    ids: list[str],
    load: Callable[[str], Recording],
    where: str,
    from_json: bool = False,
    excluded: Collection[str] = (),
) -> list[Clicks]:
    """JSON tells a position from an id. YAML makes numbers of ids that lack quotes."""
    frames = content.get("frames") if isinstance(content, dict) else None
    if not (isinstance(frames, list) and frames):
        raise InputError(f"{where} lists no frames. Write it as {_EXAMPLE}.")
    if len(frames) > _MAX_FRAMES:
        raise InputError(f"{where} has {len(frames):,} frames. Keep at most {_MAX_FRAMES:,}.")
    clicks = []
    for number, frame in enumerate(frames):
        try:
            if not isinstance(frame, dict) or frame.keys() - {"size"} != {*_KEYS}:
                raise InputError(f"it must have exactly the keys {', '.join(_KEYS)}.")
            if frame["episode"] in [*excluded]:
                raise InputError(
                    f"the episode {frame['episode']} is excluded. Move its clicks with "
                    "`trackpolicy annotate`, or bring it back with `trackpolicy clean --restore`."
                )
            episode = _episode_id(frame["episode"], ids)
            if type(frame["episode"]) is int and not from_json:
                _require_position(frame["episode"], ids)
            clicks.append(_checked(frame, load(episode)))
        except InputError as error:
            raise InputError(f"In frame {number} of {where}, {error}") from error
    named = {(each.camera, name) for each in clicks for name in each.points}
    for camera, count in Counter(camera for camera, _ in named).items():
        if count > _MAX_POINTS:
            raise InputError(
                f"{where} has {count:,} points on {camera!r}. Keep at most {_MAX_POINTS}."
            )
    marked = Counter((*each[:3], name) for each in clicks for name in each.points)
    for episode, step, _, name in (mark for mark, count in marked.items() if count > 1):
        raise InputError(f"{where} has {name!r} twice at step {step} of {episode}. Keep one.")
    return clicks


def _episode_id(episode: Any, ids: list[str]) -> str:
    if type(episode) is int and 0 <= episode < len(ids):
        return ids[episode]
    if episode not in ids:
        raise InputError(
            f"there is no episode {episode!r}. Give a position from 0 to {len(ids) - 1}, or an id. "
            + suggest(episode, ids)
        )
    return str(episode)


def _require_position(number: int, ids: list[str]) -> None:
    """Raise if `number` may be what YAML has made of an id, even of one that does not exist."""
    may_be_octal = number > 7 and any(re.fullmatch("0[0-9]+", name) for name in ids)
    if may_be_octal or same_number_id(number, ids[number], ids):
        raise InputError(
            f"the episode {number} may be a position or an id, since YAML reads 001 as 1 and 010 "
            f'as 8. Give the id in quotes; the one at this position is "{ids[number]}".'
        )


def _checked(frame: dict[str, Any], episode: Recording) -> Clicks:
    step, camera, points = frame["step"], frame["camera"], frame["points"]
    if type(step) is not int or not 0 <= step < len(episode):
        raise InputError(f"the step is {step!r}, but {episode.id} has 0 to {len(episode) - 1}.")
    if camera not in episode.cameras:
        raise InputError(f"there is no camera {camera!r}. {suggest(camera, episode.cameras)}")
    if isinstance(points, dict) and (odd := [n for n in points if not isinstance(n, str)]):
        raise InputError(f"a point's name is read as {odd[0]!r}, not as text. Put it in quotes.")
    if not (isinstance(points, dict) and points and all(name.strip() for name in points)):
        raise InputError('"points" must give one or more names, each with its [x, y].')
    height, width = episode.frame_size(camera)
    if frame.get("size", [height, width]) != [height, width]:
        raise InputError(
            f"the clicks were made on a frame of size {frame['size']}, but this one has "
            f"{[height, width]}. Run `trackpolicy annotate` on the store instead."
        )
    for name, xy in (pair for pair in points.items() if pair[1] is not None):
        is_pair = isinstance(xy, list) and len(xy) == 2
        if not (is_pair and all(type(v) in (int, float) and math.isfinite(v) for v in xy)):
            raise InputError(f"{name!r} is {xy!r}. Give [x, y] in pixels.")
        if not inside(np.array(xy), (height, width)):
            raise InputError(
                f"{name!r} at {xy} is off the frame, which is {width} wide and {height} high. "
                "Give [x, y] in the pixels of the stored frames."
            )
    return Clicks(
        episode.id, step, camera, {name: xy and [*map(float, xy)] for name, xy in points.items()}
    )
