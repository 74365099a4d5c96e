"""A LeRobot data set of version 3.0."""

import json
from collections.abc import Iterable
from contextlib import ExitStack, closing
from fractions import Fraction
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import write_json
from trackpolicy.datasets.sources.exported import Renaming
from trackpolicy.datasets.spec.schema import ArraySchema
from trackpolicy.tools.export.lerobot_stats import ArrayStats, PixelStats
from trackpolicy.tools.export.lerobot_videos import FILE_MEGABYTES, VideoFiles
from trackpolicy.tools.export.tables import EpisodeRows, ParquetFiles, TableLayout, exported_names

VERSION = "v3.0"

_STATE = "observation.state"
_INDICES = ("frame_index", "episode_index", "index", "task_index")
_CHUNK = 1000  # files in a folder, and episodes in a file of the episode list
_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA, _EPISODES = f"data/{_FILE}.parquet", f"meta/episodes/{_FILE}.parquet"
_VIDEO = f"videos/{{video_key}}/{_FILE}.mp4"


def rename(layout: TableLayout) -> Renaming:
    if layout.fps is None:
        raise InputError(
            "LeRobot needs one frame rate, and these episodes state none, or several. "
            "Give it with --fps."
        )
    for key, array in layout.arrays.items():
        if len(array.shape) > 5 or (array.dtype == "str" and array.shape not in ((), (1,))):
            raise InputError(
                f"LeRobot cannot hold {key!r}, which is {array.dtype} {array.shape} at each step. "
                f"Leave it out with --without {key}."
            )
    added = ["timestamp", *_INDICES, "task"]
    if layout.state not in ([], [_STATE]):
        added.append(_STATE)

    def name(key: str) -> str:
        dotted = key.replace("/", ".").replace("\\", ".")
        if key not in layout.cameras or dotted.startswith("observation.image"):
            return dotted
        return f"observation.images.{dotted}"

    return Renaming(exported_names(layout, name, added), added)


def write(
    folder: Path,
    layout: TableLayout,
    renaming: Renaming,
    episodes: Iterable[EpisodeRows],
    lossless: bool = False,
) -> None:
    """`episodes` come split by split. `lossless` keeps frames as PNG in the tables."""
    with ExitStack() as stack:
        writer = _Writer(folder, layout, renaming, lossless, stack)
        for rows in episodes:
            writer.add(rows)
        writer.finish()


class _Writer:
    def __init__(
        self,
        folder: Path,
        layout: TableLayout,
        renaming: Renaming,
        lossless: bool,
        stack: ExitStack,
    ) -> None:
        self._folder, self._plan, self._names = folder, layout, renaming.names
        self._rate = Fraction(layout.fps or 0).limit_denominator(1001)
        self._joins_state = _STATE in renaming.added
        self._data = stack.enter_context(closing(ParquetFiles(partial(self._path, _DATA))))
        self._videos: dict[str, VideoFiles] = {}
        for camera, size in {} if lossless else layout.cameras.items():
            path_of = partial(self._path, _VIDEO, video_key=self._names[camera])
            videos = VideoFiles(path_of, size, self._rate)
            self._videos[camera] = stack.enter_context(closing(videos))

        self._arrays = {self._names[key]: array for key, array in layout.arrays.items()}
        if self._joins_state:
            labels = [label for key in layout.state for label in _labels(key, layout.arrays[key])]
            self._arrays[_STATE] = ArraySchema("float32", (len(labels),), labels)
        self._arrays["timestamp"] = ArraySchema("float32", (), None)
        self._arrays |= dict.fromkeys(_INDICES, ArraySchema("int64", (), None))
        self._pixel_stats = {camera: PixelStats() for camera in layout.cameras}
        self._array_stats = {
            name: ArrayStats(array.shape or (1,))
            for name, array in self._arrays.items()
            if array.dtype != "str" and len(array.shape) < 2 and not name.startswith("tracks.")
        }
        self._tasks: dict[str, int] = {}
        self._splits: list[str] = []  # of each episode so far
        self._robots: set[str | None] = set()
        self._entries: list[dict[str, Any]] = []
        self._steps = 0

    def add(self, rows: EpisodeRows) -> None:
        recording, length = rows.recording, len(rows.recording)
        index, steps = len(self._splits), np.arange(length)
        tasks = _step_tasks(rows)
        arrays = {self._names[key]: values for key, values in rows.arrays.items()}
        if self._joins_state:
            arrays[_STATE] = rows.joined(self._plan.state)
        arrays |= {
            "timestamp": (steps / float(self._rate)).astype(np.float32),
            "frame_index": steps,
            "episode_index": np.full(length, index),
            "index": self._steps + steps,
            "task_index": np.array([self._tasks.setdefault(t, len(self._tasks)) for t in tasks]),
        }
        entry = {
            "episode_index": index,
            "tasks": list(dict.fromkeys(tasks)),
            "length": length,
            "dataset_from_index": self._steps,
            "dataset_to_index": self._steps + length,
            **_place("meta/episodes/", index // _CHUNK),
        }
        images = {}
        for camera, size in self._plan.cameras.items():
            frames = self._pixel_stats[camera].counting(recording.stream(camera))
            if camera not in self._videos:
                images[self._names[camera]] = size, frames
                continue
            prefix = f"videos/{self._names[camera]}/"
            number, start, end = self._videos[camera].add(frames)
            entry |= _place(prefix, number)
            entry |= {f"{prefix}from_timestamp": start, f"{prefix}to_timestamp": end}
        # A feature of shape [1] is a column of scalars.
        cells = {name: a[:, 0] if a.shape[1:] == (1,) else a for name, a in arrays.items()}
        entry |= _place("data/", self._data.add(cells, images))

        stats = {name: stats.add(arrays[name]) for name, stats in self._array_stats.items()}
        stats |= {self._names[key]: stats.last_episode for key, stats in self._pixel_stats.items()}
        for name, figures in stats.items():
            entry |= {f"stats/{name}/{figure}": value for figure, value in figures.items()}
        self._entries.append(entry)
        self._splits.append(recording.split or "train")
        robot = recording.metadata.get("robot_type")
        self._robots.add(robot if isinstance(robot, str) else None)
        self._steps += length
        if len(self._entries) == _CHUNK or len(self._splits) == self._plan.episodes:
            path = self._path(_EPISODES, index // _CHUNK)
            path.parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(pa.Table.from_pylist(self._entries), path)
            self._entries.clear()

    def finish(self) -> None:
        fps = int(self._rate) if self._rate.denominator == 1 else float(self._rate)
        features = {self._names[key]: self._camera_feature(key, fps) for key in self._plan.cameras}
        for name, array in self._arrays.items():
            features[name] = {
                "dtype": "string" if array.dtype == "str" else array.dtype,
                "shape": array.shape or (1,),
                "names": array.columns,
            }
        info = {
            "codebase_version": VERSION,
            "robot_type": next(iter(self._robots)) if len(self._robots) == 1 else None,
            "total_episodes": len(self._splits),
            "total_frames": self._steps,
            "total_tasks": len(self._tasks),
            "chunks_size": _CHUNK,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": FILE_MEGABYTES,
            "fps": fps,
            "splits": _split_ranges(self._splits),
            "data_path": _DATA,
            "video_path": _VIDEO if self._videos else None,
            "features": features,
        }
        stats = {name: stats.overall() for name, stats in self._array_stats.items()}
        stats |= {self._names[key]: stats.overall() for key, stats in self._pixel_stats.items()}
        write_json(self._folder / "meta/info.json", info)
        write_json(self._folder / "meta/stats.json", stats)
        pq.write_table(_task_table(list(self._tasks)), self._folder / "meta/tasks.parquet")

    def _camera_feature(self, camera: str, fps: float) -> dict[str, Any]:
        height, width = self._plan.cameras[camera]
        feature = {"shape": (height, width, 3), "names": ["height", "width", "channels"]}
        if camera not in self._videos:
            return {"dtype": "image", **feature}
        info = {
            "video.height": height,
            "video.width": width,
            "video.codec": "h264",
            "video.pix_fmt": self._videos[camera].pixel_format,
            "video.fps": fps,
            "video.channels": 3,
            "has_audio": False,
        }
        return {"dtype": "video", **feature, "info": info}

    def _path(self, template: str, number: int, **fields: str) -> Path:
        return self._folder / template.format(**_place("", number), **fields)


def _place(prefix: str, number: int) -> dict[str, int]:
    return {f"{prefix}chunk_index": number // _CHUNK, f"{prefix}file_index": number % _CHUNK}


def _labels(key: str, array: ArraySchema) -> list[str]:
    if array.shape in ((), (1,)):
        return [key]
    named = array.columns and len(array.shape) == 1
    return [f"{key}.{n}" for n in (array.columns or [] if named else range(np.prod(array.shape)))]


def _step_tasks(rows: EpisodeRows) -> list[str]:
    """The task may change within an episode that came from LeRobot."""
    tasks, instruction = rows.arrays.get("task"), rows.recording.instruction
    if tasks is not None and tasks.ndim == 1 and tasks[0] == instruction:
        return tasks.tolist()
    return [instruction or ""] * len(rows.recording)


def _split_ranges(splits: list[str]) -> dict[str, str]:
    ranges, start = {}, 0
    for split, run in groupby(splits):
        ranges[split] = f"{start}:{(start := start + len(list(run)))}"
    return ranges


def _task_table(tasks: list[str]) -> pa.Table:
    """LeRobot takes the text from the table's pandas index, which only this metadata marks."""
    types = {"task_index": ("int64", "int64"), "task": ("unicode", "object")}
    columns = [
        {"name": name, "field_name": name, "pandas_type": a, "numpy_type": b, "metadata": None}
        for name, (a, b) in types.items()
    ]
    pandas = {"index_columns": ["task"], "column_indexes": [], "columns": columns}
    content = {"task_index": np.arange(len(tasks)), "task": tasks}
    return pa.table(content, metadata={"pandas": json.dumps(pandas)})
