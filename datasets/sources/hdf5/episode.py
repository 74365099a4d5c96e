"""One episode of an HDF5 file, sorted into cameras, arrays and metadata."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import matches
from trackpolicy.common.warn_once import WarnOnce
from trackpolicy.datasets import guards
from trackpolicy.datasets.images import FrameTransform
from trackpolicy.datasets.limits import check_length
from trackpolicy.datasets.sources.base import Camera, SourceEpisode
from trackpolicy.datasets.sources.hdf5 import dialects, time_axis
from trackpolicy.datasets.sources.hdf5 import file as hdf5_file
from trackpolicy.datasets.sources.hdf5 import frames as hdf5_frames
from trackpolicy.datasets.sources.hdf5.file import where
from trackpolicy.datasets.sources.hdf5.layout import Span
from trackpolicy.datasets.sources.hdf5.values import column_names, read_arrays
from trackpolicy.datasets.sources.layouts import has_final_observation
from trackpolicy.datasets.sources.pixels import PixelLayout
from trackpolicy.datasets.sources.video_cameras import VideoCameras, probe_whole
from trackpolicy.datasets.video import VideoInfo

_VIDEO_PATHS = "observations/video_paths"
_BOOKKEEPING = ["compress_len", "episode_ends", _VIDEO_PATHS]


@dataclass
class EpisodeReader:
    """Reads the episodes of the file `path`, which lies in the source's folder `root`."""

    path: Path
    root: Path
    ignore: list[str]
    swap_jpeg_channels: bool | None
    warnings: WarnOnce
    has_video: Callable[[str], bool]  # whether any episode has this camera's video

    def videos(self, group: h5py.Group) -> dict[str, Path]:
        """The cameras that are kept in video files beside this one."""
        videos = {}
        if isinstance(paths := group.get(_VIDEO_PATHS), h5py.Group):
            for camera, dataset in hdf5_file.datasets(paths, lambda key: False).items():
                name = np.array(hdf5_file.constant(dataset), object)
                if name.size != 1 or not isinstance(name.item(), str):
                    raise InputError(f"{where(dataset)} must hold the path of one video.")
                file = guards.path_within(self.root, name.item(), self.path.parent)
                videos[f"observations/images/{camera}"] = file
        elif dialects.is_droid(group):
            for file in sorted(self.path.parent.glob("recordings/MP4/[0-9]*.mp4")):
                if not file.stem.endswith("-stereo"):
                    videos[f"observation/image/{file.stem}"] = file
        return {key: file for key, file in videos.items() if not matches(key, self.ignore)}

    def read(self, file: h5py.File, span: Span) -> SourceEpisode:
        group = file[span.group or "/"]
        facts = _inherited_attributes(file, span.group)
        found = hdf5_file.datasets(group, partial(matches, patterns=self.ignore + _BOOKKEEPING))
        leaves = {key: dataset for key, dataset in found.items() if _has_rows(key, dataset)}
        recorded = None if span.rows else time_axis.recorded_steps(group, leaves, self.warnings)
        kinds = {key: _kind(dataset, span.rows, recorded) for key, dataset in leaves.items()}
        videos = self._probe(self.videos(group))

        counts = {key: len(dataset) for key, dataset in leaves.items()}
        counts |= {key: len(video) for key, video in videos.items()}
        cameras = {key for key, kind in kinds.items() if kind not in (None, "depth")} | set(videos)
        rows = self._rows(group, span, counts, cameras, recorded)
        episode = SourceEpisode(len(rows))
        for key, dataset in found.items():
            if key in leaves and self._has_step_rows(
                key, dataset, key in cameras, rows, span, recorded
            ):
                name = f"{span.group}/{key}"
                self._add(episode, key, name, dataset, kinds[key], rows, facts)
            elif (value := hdf5_file.constant(dataset)) is not None:
                facts[key] = value
        for key, video in videos.items():
            self._check_count(key, str(video.path), len(video), rows)
            VideoCameras().add(episode, key, video.path, np.arange(len(rows)))
            episode.fps = None if dialects.is_droid(group) else float(video.fps)
        if not episode.cameras and not episode.arrays:
            raise InputError(f"{where(group)} holds nothing with {len(rows)} rows, one a step.")
        if facts.get("num_samples", len(rows)) != len(rows):
            self.warnings.note(
                "num_samples",
                f"{where(group)} declares num_samples={facts['num_samples']}, but has "
                f"{len(rows)} steps. The data is believed.",
            )
        episode.metadata = {key: value for key, value in facts.items() if hdf5_file.is_small(value)}
        if recorded is None and span.rows is None:
            kept = episode.cameras.keys() | episode.arrays.keys()
            if longer := {key: n for key, n in counts.items() if key in kept and n != len(rows)}:
                episode.metadata["row_counts"] = longer
        dialects.interpret(episode, facts, self.path, self.warnings)
        return episode

    def _probe(self, videos: dict[str, Path]) -> dict[str, VideoInfo]:
        present = {}
        for key, file in videos.items():
            if not file.exists() and not file.is_symlink() and not self.has_video(key):
                self.warnings.note(
                    key, f"The camera {key} has no files, such as {file}, and is left out."
                )
                continue
            present[key] = probe_whole(file)
        return present

    def _rows(
        self,
        group: h5py.Group,
        span: Span,
        counts: dict[str, int],
        cameras: set[str],
        recorded: int | None,
    ) -> range:
        if span.rows is not None:
            rows = span.rows
            check_length(len(rows), where(group))
        elif recorded is not None:
            rows = range(recorded)
        else:
            steps = time_axis.count_steps(counts, cameras, where(group))
            if dialects.is_droid(group) and any(counts[key] == steps - 1 for key in cameras):
                steps -= 1  # its videos stop one step before its readings
            rows = range(steps)
        if not rows:
            raise InputError(f"{where(group)} has no steps. Remove it, or exclude it by its id.")
        return rows

    def _has_step_rows(
        self,
        key: str,
        dataset: h5py.Dataset,
        is_camera: bool,
        rows: range,
        span: Span,
        recorded: int | None,
    ) -> bool:
        """Whether `dataset` has a row for each step. Raises if it should have, and has not."""
        count = len(dataset)
        if recorded is not None or span.total is not None:
            if count >= (span.total or rows.stop):
                return True
            essential = is_camera or time_axis.is_action(key)
            if span.total is not None:
                essential = essential or time_axis.must_follow_steps(key, dataset, span.total)
                if essential and count >= rows.stop:
                    return True
            if essential:
                raise _mismatch(key, where(dataset), count, rows.stop)
        elif count == len(rows):
            return True
        elif (
            is_camera
            or time_axis.must_follow_steps(key, dataset, len(rows))
            or has_final_observation(count, len(rows))
        ):
            self._check_count(key, where(dataset), count, rows)
            return True
        value = hdf5_file.constant(dataset)
        kept = value is not None and hdf5_file.is_small(value)
        if not kept or (count > 1 and dataset.dtype.kind not in "OS"):
            self.warnings.note(
                f"rows {key}",
                f"{where(dataset)} has {count} rows for {span.total or len(rows)} steps, so it is "
                + ("kept as metadata, not as an array." if kept else "left out."),
            )
        return False

    def _check_count(self, key: str, label: str, count: int, rows: range) -> None:
        if count == len(rows) + 1:
            self.warnings.note(
                "one more",
                f"{label} has {count} rows for {len(rows)} steps. Wherever there is one row too "
                "many, the last is taken to follow the last action, and is left out.",
            )
        elif count != len(rows):
            raise _mismatch(key, label, count, len(rows))

    def _add(
        self,
        episode: SourceEpisode,
        key: str,
        name: str,
        dataset: h5py.Dataset,
        kind: PixelLayout | str | None,
        rows: range,
        facts: dict[str, Any],
    ) -> None:
        """Add `dataset`, which is `name` in the file, to `episode` as `key`."""
        if (gap := hdf5_file.first_unwritten_row(dataset, rows)) is not None:
            raise InputError(
                f"Row {gap} of {where(dataset)} was never written: the recording broke off or "
                f"lost it. Remove the episode, or leave this out with +reader.ignore=[{key}]."
            )
        if isinstance(kind, PixelLayout):
            views = range(dataset.shape[1]) if dataset.ndim == 5 else [None]
            for view in views:
                camera = Camera(partial(hdf5_frames.raw_frames, self.path, name, rows, kind, view))
                if dialects.is_upside_down(key, facts):
                    camera.transform = FrameTransform(flip="vertical")
                    self.warnings.note(
                        "flip",
                        f"{self.path} holds its frames upside down, as LIBERO does. They are "
                        "flipped upright, unless mapping.flip says otherwise.",
                    )
                episode.cameras[key if view is None else f"{key}/{view}"] = camera
        elif kind == "picture":
            swapped = self.swap_jpeg_channels
            if swapped is None:
                swapped = dialects.has_swapped_jpeg(key, dataset.ndim == 2, facts)
            frames = partial(hdf5_frames.encoded_frames, self.path, name, rows, swapped)
            episode.cameras[key] = Camera(frames)
        elif kind == "depth":
            episode.arrays[key] = hdf5_frames.depth_maps(dataset, rows)
        elif arrays := read_arrays(key, dataset, rows):
            if dataset.ndim > 2 and dialects.is_upside_down_map(key, facts):
                arrays = {name: values[:, ::-1] for name, values in arrays.items()}
            episode.arrays |= arrays
            if key in arrays and (names := column_names(dataset)):
                episode.columns[key] = names
        elif time_axis.is_action(key):
            raise InputError(f"{where(dataset)} is not the same count of numbers at every step.")
        else:
            self.warnings.note(
                f"type {key}", f"{where(dataset)} is ragged or not numbers, and is left out."
            )


def _has_rows(key: str, dataset: h5py.Dataset) -> bool:
    """An empty dataset stands for an absent sensor, unless it is the action or a camera."""
    essential = key in ("action", "actions") or dataset.ndim == 4
    return bool(dataset.shape) and (len(dataset) > 0 or essential)


def _kind(
    dataset: h5py.Dataset, rows: range | None, recorded: int | None
) -> PixelLayout | str | None:
    """How `dataset` holds pictures, if it does."""
    rows = rows or range(recorded or len(dataset))
    if not (rows := range(rows.start, min(rows.stop, len(dataset)))):
        rows = range(len(dataset))
    if not rows:
        return PixelLayout(False) if dataset.ndim == 4 and dataset.shape[3] == 3 else None
    return hdf5_frames.raw_layout(dataset, rows) or hdf5_frames.encoding(dataset, rows)


def _mismatch(key: str, label: str, count: int, steps: int) -> InputError:
    return InputError(
        f"{label} has {count} rows, but its episode has {steps} steps, so they cannot be matched. "
        f"Repair the file, or leave this out with +reader.ignore=[{key}]."
    )


def _inherited_attributes(file: h5py.File, group: str) -> dict[str, Any]:
    """The attributes of `group` and of those above it, the nearest winning."""
    node, facts = file, hdf5_file.attributes(file)
    for name in filter(None, group.split("/")):
        node = node[name]
        facts |= hdf5_file.attributes(node)
    for total in ("total", "num_demos"):  # or adding a demonstration would change all the others
        facts.pop(total, None)
    return facts
