"""Short videos of tracked episodes, to judge a track set by eye."""

import logging
import re
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path

import cv2
import numpy as np

from trackpolicy.common.hashing import stable_hash
from trackpolicy.datasets.drawing import (
    WHITE,
    Canvas,
    Color,
    draw_text,
    group_colors,
    legible_height,
    text_width,
)
from trackpolicy.datasets.store import Episode, EpisodeStore
from trackpolicy.datasets.video.write import write_video
from trackpolicy.preprocess.queries.base import known_tracks

log = logging.getLogger(__name__)

_TRAIL = 4  # frames
_MAX_HEIGHT = 360
_LINE_HEIGHT = 16
_MARGIN = 4
_FPS_IF_UNKNOWN = 10


def write_previews(store: EpisodeStore, name: str, folder: Path, budget: int = 20) -> list[Path]:
    """Videos of the track set `name` for `budget` episodes, spread evenly over those that have it.

    Returns their paths. Videos that exist are kept, and one that fails is only a warning.
    """
    paths = []
    for position in _spread(store, name, budget):
        episode, path = store[position], folder / _file_name(store, position, name)
        try:
            if not path.exists():
                write_video(path, _render(episode, name), episode.fps or _FPS_IF_UNKNOWN)
        except Exception as error:
            log.warning("No preview of episode %s, whose tracks are kept: %s", episode.id, error)
        else:
            paths.append(path)
    return paths


def _spread(store: EpisodeStore, name: str, budget: int) -> Iterator[int]:
    """Where the first tracked episode is, in each of `budget` equal stretches of the store."""
    bounds = np.linspace(0, len(store), max(0, min(budget, len(store))) + 1).round().astype(int)
    for start, stop in pairwise(bounds.tolist()):
        tracked = (index for index in range(start, stop) if _tracked_cameras(store[index], name))
        yield from islice(tracked, 1)


def _tracked_cameras(episode: Episode, name: str) -> list[str]:
    cameras = episode.cameras if name in episode.track_sets else []
    return [camera for camera in cameras if episode.segments(camera, name)]


def _file_name(store: EpisodeStore, position: int, name: str) -> str:
    """The episode's id, and a hash that changes with anything that the video shows."""
    record = store.records[position]
    readable = re.sub(r"[^\w.-]+", "_", record.id, flags=re.ASCII)[-80:].strip("._")
    content = stable_hash(record.id, record.digest, name, store.track_sets.get(name))
    return f"{readable}-{content[:6]}.mp4"


def _render(episode: Episode, name: str) -> Iterator[np.ndarray]:
    panels = [_Panel(episode, camera, name) for camera in _tracked_cameras(episode, name)]
    colors = group_colors(group for panel in panels for group in panel.groups)
    height = max(panel.height for panel in panels)
    footer = None
    for step, row in enumerate(zip(*(panel.draw(height, colors) for panel in panels), strict=True)):
        picture = np.hstack(row)
        if footer is None:
            rings = list(dict.fromkeys(group for panel in panels for group in panel.known))
            footer = _footer(picture.shape[1], _caption(episode, name), colors, rings)
        draw_text(picture, f"frame {step} of {len(episode)}", (_MARGIN, height - _MARGIN - 1))
        yield np.vstack([picture, footer])


class _Panel:
    """One camera, with its tracks and the known points that they started from."""

    def __init__(self, episode: Episode, camera: str, name: str) -> None:
        self._camera = camera
        self._clip = episode.clip(camera)
        self._segments = episode.segments(camera, name)
        self.height = min(_MAX_HEIGHT, legible_height(self._clip.shape[1]))
        self.groups = dict.fromkeys(str(group) for part in self._segments for group in part.groups)
        sets = {group: known_tracks(episode, camera, group) for group in self.groups}
        self.known = {group: tracks for group, tracks in sets.items() if tracks is not None}

    def draw(self, height: int, colors: dict[str, Color]) -> Iterator[np.ndarray]:
        layers = [
            (segment, members, colors[group])
            for group in reversed(self.groups)  # the first group ends up on top
            for segment in self._segments
            if (members := segment.groups == group).any()
        ]
        for step in range(len(self._clip)):
            canvas = Canvas(self._clip[step], height)
            for segment, members, color in layers:
                if 0 <= (now := step - segment.start) < len(segment):
                    trail = slice(max(0, now - _TRAIL), now + 1)
                    canvas.tracks(
                        segment.xy[trail, members], segment.visible[trail, members], color
                    )
            for tracks in self.known.values():
                canvas.rings(tracks.xy[step], tracks.visible[step])
            draw_text(canvas.image, self._camera, (_MARGIN, _LINE_HEIGHT - 2))
            yield canvas.image


def _caption(episode: Episode, name: str) -> str:
    parts = [episode.id, f"tracks: {name}", episode.instruction]
    if not episode.fps:
        parts.append(f"rate unknown, shown at {_FPS_IF_UNKNOWN} fps")
    return " | ".join(part for part in parts if part)


def _footer(width: int, caption: str, dots: dict[str, Color], rings: list[str]) -> np.ndarray:
    """The legend and then the caption, wrapped to `width`."""
    legend = [(group, color, cv2.FILLED) for group, color in dots.items()]
    legend += [(f"known {group}", WHITE, 1) for group in rings]
    symbol = 12
    entries = _flow([symbol + text_width(label) + 6 for label, _, _ in legend], width, first_line=1)
    words = caption.split()
    places = _flow([text_width(word) for word in words], width, first_line=entries[-1][1] + 1)

    footer = np.full((places[-1][1] * _LINE_HEIGHT + 6, width, 3), 24, np.uint8)
    for (label, color, thickness), (x, line) in zip(legend, entries, strict=True):
        cv2.circle(footer, (x + 4, line * _LINE_HEIGHT - 4), 4, color, thickness, cv2.LINE_AA)
        draw_text(footer, label, (x + symbol, line * _LINE_HEIGHT))
    for word, (x, line) in zip(words, places, strict=True):
        draw_text(footer, word, (x, line * _LINE_HEIGHT))
    return footer


def _flow(widths: list[int], limit: int, first_line: int) -> list[tuple[int, int]]:
    """The x and the line of each item, when items of `widths` fill lines of `limit` pixels."""
    x, line, places = _MARGIN, first_line, []
    for width in widths:
        if x > _MARGIN and x + width > limit:
            x, line = _MARGIN, line + 1
        places.append((x, line))
        x += width + _MARGIN
    return places
