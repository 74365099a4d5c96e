"""An episode's frames as PNG files, videos and contact sheets."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import atomic_file
from trackpolicy.common.hashing import stable_hash
from trackpolicy.datasets.drawing import Canvas, draw_text, group_colors, legible_height
from trackpolicy.datasets.images import encode_png, resize
from trackpolicy.datasets.recording import Recording
from trackpolicy.datasets.video.write import write_video

NO_TRACKS = "none"

_TRAIL = 6  # frames
_FPS_IF_UNKNOWN = 10
_SHEET_HEIGHT = 180
_VIDEO_MARK = b"\0\0\0\x13freetrackpolicy"  # an MP4 box of 19 bytes, of a kind that players skip


def save_frames(
    episode: Recording, cameras: Sequence[str], steps: Sequence[int], folder: Path, tracks: str
) -> int:
    """Write `<episode>/<camera>/<step>.png` and count them. Without `tracks`, they are exact."""
    _require_cameras(episode, cameras)
    for camera in cameras:
        place = folder / file_name(episode.id) / file_name(camera)
        for step, frame in zip(steps, _drawn(episode, camera, steps, tracks), strict=True):
            write_png(place / f"{step:06d}.png", frame)
    return len(cameras) * len(steps)


def save_video(
    episode: Recording,
    cameras: Sequence[str],
    steps: Sequence[int],
    path: Path,
    tracks: str | None = None,
) -> Path:
    """Write an MP4 of the cameras side by side. By default it shows every track set."""
    _require_cameras(episode, cameras)
    height = max(legible_height(episode.frame_size(camera)[0]) for camera in cameras)
    streams = [_drawn(episode, camera, steps, tracks, height) for camera in cameras]

    def pictures() -> Iterator[np.ndarray]:
        for step, *row in zip(steps, *streams, strict=True):
            for camera, panel in zip(cameras, row, strict=True):
                draw_text(panel, camera, (4, 14))
            draw_text(row[0], f"step {step}", (4, height - 5))
            yield np.hstack(row)

    stride = float(np.median(np.diff(steps))) if len(steps) > 1 else 1
    with atomic_file(path) as draft:
        write_video(draft, pictures(), max(1, (episode.fps or _FPS_IF_UNKNOWN) / stride))
        with draft.open("ab") as file:
            file.write(_VIDEO_MARK)
    return path


def is_saved_video(path: Path) -> bool:
    """Whether `save_video` wrote it."""
    with path.open("rb") as file:
        file.seek(-min(len(_VIDEO_MARK), path.stat().st_size), os.SEEK_END)
        return file.read() == _VIDEO_MARK


def contact_sheet(episode: Recording, steps: Sequence[int], labels: bool = True) -> np.ndarray:
    """uint8 RGB: a row for each camera, with a column for each of the rising `steps`."""
    rows = []
    for camera in episode.cameras:
        height, width = episode.frame_size(camera)
        size = _SHEET_HEIGHT, max(1, round(width * _SHEET_HEIGHT / height))
        row = [np.array(resize(frame, size), order="C") for frame in episode.stream(camera, steps)]
        for step, panel in zip(steps, row, strict=True) if labels else ():
            draw_text(panel, f"step {step}", (4, _SHEET_HEIGHT - 5))
        rows.append(np.hstack([np.pad(panel, ((0, 4), (0, 4), (0, 0))) for panel in row]))
        if labels:
            draw_text(rows[-1], camera, (4, 14))
    width = max(row.shape[1] for row in rows)
    return np.vstack([np.pad(row, ((0, 0), (0, width - row.shape[1]), (0, 0))) for row in rows])


def as_text(picture: np.ndarray, columns: int) -> str:
    """uint8 RGB as coloured half blocks, which show two pixels in one character of a terminal."""
    lines = max(1, round(len(picture) * columns / picture.shape[1] / 2))
    small = resize(picture, (2 * lines, columns)).tolist()
    cell = "\x1b[38;2;{};{};{};48;2;{};{};{}m\u2580"
    return "\n".join(
        "".join(cell.format(*a, *b) for a, b in zip(top, bottom, strict=True)) + "\x1b[0m"
        for top, bottom in zip(small[::2], small[1::2], strict=True)
    )


def write_png(path: Path, frame: np.ndarray) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_png(frame))
    return path


def file_name(name: str) -> str:
    """Safe on any file system. Names that lose more than slashes gain a hash to tell them apart."""
    safe = re.sub(r"[^\w.-]+", "_", name.replace("/", "--"), flags=re.ASCII)[-100:].lstrip(".")
    return safe if safe and safe.replace("--", "/") == name else f"{safe}_{stable_hash(name)[:6]}"


def _require_cameras(episode: Recording, cameras: Sequence[str]) -> None:
    if not cameras:
        raise InputError(f"Episode {episode.id} has no camera, so nothing can be saved.")


def _drawn(
    episode: Recording,
    camera: str,
    steps: Sequence[int],
    tracks: str | None,
    height: int | None = None,
) -> Iterator[np.ndarray]:
    names = episode.track_sets if tracks is None else [] if tracks == NO_TRACKS else [tracks]
    if missing := set(names) - {*episode.track_sets}:
        available = ", ".join([*episode.track_sets, NO_TRACKS])
        raise InputError(f"Episode {episode.id} has no tracks {min(missing)!r}. Use: {available}.")
    segments = [(name, part) for name in names for part in episode.segments(camera, name)]
    # Known points that a tracker started from become rings, to compare its dots with.
    seeds = {group for name, part in segments for group in part.groups.tolist() if group != name}
    rings = [part for name, part in segments if name in seeds]
    segments = [(name, part) for name, part in segments if name not in seeds]
    colors = group_colors(f"{name}/{group}" for name, part in segments for group in part.groups)
    inks = [np.array([colors[f"{name}/{g}"] for g in part.groups]) for name, part in segments]
    for step, frame in zip(steps, episode.stream(camera, steps), strict=True):
        if not segments and height is None:
            yield frame
            continue
        canvas = Canvas(frame, height)
        for (_, segment), ink in zip(segments, inks, strict=True):
            if 0 <= (now := step - segment.start) < len(segment) and len(ink):
                trail = slice(max(0, now - _TRAIL), now + 1)
                canvas.tracks(segment.xy[trail], segment.visible[trail], ink)
        for segment in rings:
            if 0 <= (now := step - segment.start) < len(segment):
                canvas.rings(segment.xy[now], segment.visible[now])
        yield canvas.image
