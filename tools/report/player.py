"""What the report's player needs for one episode. Bytes reach the page as base64.

The cameras share one video, side by side, so that they cannot drift apart.
"""

import math
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import simplejpeg

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.drawing import PALETTE, draw_text, legible_height
from trackpolicy.datasets.images import Size, resize, resize_points
from trackpolicy.datasets.loading.inputs import state_keys
from trackpolicy.datasets.recording import Recording
from trackpolicy.datasets.spec.schema import ArraySchema
from trackpolicy.datasets.tracks import inside
from trackpolicy.datasets.video import write_video
from trackpolicy.tools.report.constants import column_names

_SUBPIXELS = 8  # track positions are int16, in these parts of a video pixel
_HIDDEN = -32768  # in place of a position, where a point is not visible
_MAX_POINTS = 256  # of a segment
_MAX_COLUMNS = 32  # of a plot
_GAP = 4  # between cameras
_THUMBNAIL_HEIGHT = 96


class _Tile(NamedTuple):
    """A camera's place in the video."""

    camera: str
    source: Size
    size: Size
    left: int
    top: int


def player_data(
    recording: Recording,
    scratch: Path,
    constants: Mapping[str, Container[str]],
    faulty: set[tuple[str, int]],
) -> dict[str, Any]:
    """`constants` are the columns not to plot, by key, and `faulty` those that findings name."""
    tiles, (height, width) = _arrange(recording)
    rate = _playback_rate(recording)
    thumbnails: list[bytes] = []

    def frames() -> Iterator[np.ndarray]:
        streams = [_tile_frames(recording, tile) for tile in tiles]
        for step in range(len(recording)):
            # With no camera, a blank video still serves as the player's clock.
            mosaic = np.full((height, width, 3), 24, np.uint8)
            pictures = list(map(next, streams))
            for tile, picture in zip(tiles, pictures, strict=True):
                mosaic[tile.top :, tile.left :][: tile.size[0], : tile.size[1]] = picture
            if pictures and step == len(recording) // 2:
                thumbnails.append(_thumbnail(pictures[0]))
            yield mosaic

    write_video(path := scratch / "player.mp4", frames(), rate)
    video = path.read_bytes()
    path.unlink()
    return {
        "length": len(recording),
        "rate": rate,
        "seconds": _seconds(recording),
        "video": video,
        "thumbnail": next(iter(thumbnails), None),
        "width": width,
        "height": height,
        "subpixels": _SUBPIXELS,
        "cameras": [
            {"name": tile.camera, "left": tile.left, "top": tile.top, "across": tile.size[1]}
            for tile in tiles
        ],
        "trackSets": _track_sets(recording, tiles),
        "plots": _plots(recording, constants, faulty),
    }


def _playback_rate(recording: Recording) -> float:
    """The episode's own, unless it has none or no screen could show it."""
    rate = recording.fps or 10.0
    if not recording.fps and recording.timestamps is not None and len(recording) > 1:
        interval = np.median(np.diff(recording.timestamps))
        rate = 1 / interval if interval > 0 else rate
    return float(Fraction(float(np.clip(rate, 0.5, 120))).limit_denominator(1001))


def _seconds(recording: Recording) -> list[float | None] | None:
    if (times := recording.timestamps) is None:
        return None
    return [round(t, 3) if math.isfinite(t) else None for t in (times - times[0]).tolist()]


def _arrange(recording: Recording) -> tuple[list[_Tile], Size]:
    """Rows of cameras of one height, and the size of the whole."""
    sizes = dict.fromkeys(recording.cameras, (180, 240))  # kept if none of it can be read
    for camera in sizes:
        with suppress(InputError):
            sizes[camera] = recording.frame_size(camera)
    if not sizes:
        return [], (16, 16)
    columns = len(sizes) if len(sizes) <= 3 else math.ceil(math.sqrt(len(sizes)))
    tallest = max(height for height, _ in sizes.values())
    height = min(legible_height(tallest), 720 // max(2, columns))
    tiles: list[_Tile] = []
    for number, (camera, source) in enumerate(sizes.items()):
        scale = min(height / source[0], 2.5 * height / source[1])
        size = max(1, round(source[0] * scale)), max(1, round(source[1] * scale))
        left = tiles[-1].left + tiles[-1].size[1] + _GAP if number % columns else 0
        tiles.append(_Tile(camera, source, size, left, number // columns * (height + _GAP)))
    bottom = max(tile.top + tile.size[0] for tile in tiles)
    right = max(tile.left + tile.size[1] for tile in tiles)
    return tiles, (bottom + bottom % 2, right + right % 2)


def _tile_frames(recording: Recording, tile: _Tile) -> Iterator[np.ndarray]:
    """From a damaged frame onwards, a notice stands where the picture would be."""
    whole_zoom = tile.size[0] % tile.source[0] == 0
    step = 0
    with suppress(InputError):  # the findings give the cause
        for frame in recording.stream(tile.camera):
            step += 1
            if whole_zoom:  # keeps small frames crisp
                yield cv2.resize(frame, tile.size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
            else:
                yield resize(frame, tile.size)
    notice = np.full((*tile.size, 3), (90, 30, 30), np.uint8)
    draw_text(notice, f"Unreadable from step {step}", (12, tile.size[0] // 2))
    while True:
        yield notice


def _thumbnail(frame: np.ndarray) -> bytes:
    width = max(1, round(frame.shape[1] * _THUMBNAIL_HEIGHT / frame.shape[0]))
    return simplejpeg.encode_jpeg(resize(frame, (_THUMBNAIL_HEIGHT, width)), 85, "RGB")


def _track_sets(recording: Recording, tiles: list[_Tile]) -> list[dict[str, Any]]:
    """Trackers' sets first, and only the first switched on."""
    sets: list[dict[str, Any]] = []
    colors = 0  # each set goes on where the last left off, so that two can be told apart
    for name in recording.tracker_sets + recording.known_track_sets:
        groups: dict[str, int] = {}
        segments, most, note = [], 0, ""
        for tile in tiles:
            try:
                parts = recording.segments(tile.camera, name)
            except InputError:
                parts, note = [], "partly unreadable"
            for part in parts:
                most = max(most, len(part.groups))
                kept = _thinned(part.groups)
                codes = [groups.setdefault(str(group), len(groups)) for group in part.groups[kept]]
                xy = _placed(part.xy[:, kept], part.visible[:, kept], tile)
                segments.append(
                    {"start": part.start, "length": len(part), "groups": codes, "xy": xy}
                )
        if most > _MAX_POINTS and not note:
            note = f"{_MAX_POINTS} of {most:,} points"
        legend = [
            {"name": group, "color": f"rgb{PALETTE[(colors + code) % len(PALETTE)]}"}
            for group, code in groups.items()
        ]
        colors += len(groups)
        if segments or note:
            about = {"name": name, "on": not sets, "note": note}
            sets.append(about | {"groups": legend, "segments": segments})
    return sets


def _thinned(groups: np.ndarray) -> np.ndarray:
    """The points to draw, shared evenly among the groups so that small ones stay whole."""
    place, rng = np.empty(len(groups), int), np.random.default_rng(0)
    for group in np.unique(groups):
        place[groups == group] = rng.permutation(np.count_nonzero(groups == group))
    return np.sort(np.argsort(place, kind="stable")[:_MAX_POINTS])


def _placed(xy: np.ndarray, visible: np.ndarray, tile: _Tile) -> bytes:
    """int16 (T, N, 2), measured from the video's corner rather than its first pixel's centre."""
    shown = visible & inside(xy, tile.source)
    placed = resize_points(xy, tile.source, tile.size) + np.array([tile.left, tile.top]) + 0.5
    return np.where(shown[..., None], np.rint(placed * _SUBPIXELS), _HIDDEN).astype("<i2").tobytes()


def _plots(
    recording: Recording, constants: Mapping[str, Container[str]], faulty: set[tuple[str, int]]
) -> list[dict[str, Any]]:
    """The action and the robot's state, or every vector if no key is named like either."""
    arrays = {}
    for key in recording.keys:
        with suppress(InputError):
            values = recording.array(key)
            if values.dtype.kind in "biuf" and values.size and (values.ndim < 3 or key == "action"):
                arrays[key] = values.reshape(len(values), -1)
    kinds = {key: ArraySchema(a.dtype.name, a.shape[1:], None) for key, a in arrays.items()}
    keys = ["action"] * ("action" in arrays) + state_keys(kinds)
    plots = []
    for key in dict.fromkeys([*(keys or arrays), *sorted({k for k, _ in faulty} & {*arrays})]):
        with np.errstate(over="ignore"):
            values = arrays[key].T.astype("<f4")
        names, still = column_names(recording, key, len(values)), (values == values[:, :1]).all(1)
        columns = [n for n, name in enumerate(names) if name not in constants.get(key, ())]
        columns.sort(key=still.__getitem__)  # what moves in this episode comes first
        shown = [n for at, n in enumerate(columns) if at < _MAX_COLUMNS or (key, n) in faulty]
        note = f"{len(shown)} of {len(columns)} columns" if shown != columns else ""
        if shown:
            about = {"key": key, "note": note, "columns": [(n, names[n]) for n in shown]}
            plots.append(about | {"values": values[shown].tobytes()})
    return plots
