"""A Hugging Face data set: Parquet files with a row for each step, and frames as PNG."""

import json
import re
from collections.abc import Iterable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np

from trackpolicy.datasets.sources.exported import Renaming
from trackpolicy.tools.export.tables import EpisodeRows, ParquetFiles, TableLayout, exported_names


def rename(layout: TableLayout) -> Renaming:
    added = ["instruction", "episode_index", "frame_index", "episode_id"]
    if layout.state not in ([], ["state"]):
        added.append("state")
    only_camera = len(layout.cameras) == 1 and "image" not in layout.arrays

    def name(key: str) -> str:
        if only_camera and key in layout.cameras:
            return "image"
        return key.replace("/", ".")

    return Renaming(exported_names(layout, name, added), added)


def split_name(split: str | None) -> str:
    """`datasets` takes only word characters, and keeps `all` for itself."""
    name = re.sub(r"\W", "_", split or "train")
    return "all_" if name.lower() == "all" else name


def write(
    folder: Path, layout: TableLayout, renaming: Renaming, episodes: Iterable[EpisodeRows]
) -> None:
    names = renaming.names
    features = {names[camera]: {"_type": "Image"} for camera in layout.cameras}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    splits: dict[str, ParquetFiles] = {}
    with ExitStack() as stack:
        for index, rows in enumerate(episodes):
            recording, length = rows.recording, len(rows.recording)
            if (split := split_name(recording.split)) not in splits:
                files = ParquetFiles(partial(_path, folder, split), metadata)
                splits[split] = stack.enter_context(closing(files))
            arrays = {
                "instruction": np.full(length, recording.instruction or ""),
                "episode_index": np.full(length, index),
                "frame_index": np.arange(length),
                "episode_id": np.full(length, recording.id),
                **({"state": rows.joined(layout.state)} if "state" in renaming.added else {}),
                **{names[key]: values for key, values in rows.arrays.items()},
            }
            images = {names[k]: (size, recording.stream(k)) for k, size in layout.cameras.items()}
            splits[split].add(arrays, images)


def _path(folder: Path, split: str, number: int) -> Path:
    return folder / "data" / f"{split}-{number:05d}.parquet"
