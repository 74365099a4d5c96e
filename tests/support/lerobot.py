"""Small LeRobot data sets. Row, action and frame all carry the data-set-wide index."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from support.clips import SIZE, write_clip

FPS = 30
FRONT, WRIST = "observation.images.front", "observation.images.wrist"
TASKS = ["pick up the cup", "pose le bol à côté"]


def write_v2(root, lengths, cameras=(FRONT,), chunks_size=1000):
    _write_info(
        root,
        lengths,
        cameras,
        codebase_version="v2.1",
        chunks_size=chunks_size,
        data_path="data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        video_path="videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    )
    for episode, indices in enumerate(numbering(lengths)):
        write_table(v2_data(root, episode, chunks_size), rows(episode, indices))
        for camera in cameras:
            write_clip(v2_video(root, episode, camera, chunks_size), indices, FPS)
    write_jsonl(root / "meta/tasks.jsonl", _task_records())
    write_jsonl(root / "meta/episodes.jsonl", _episode_records(lengths))
    return root


def v2_data(root, episode, chunks_size=1000):
    return root / f"data/chunk-{episode // chunks_size:03d}/episode_{episode:06d}.parquet"


def v2_video(root, episode, camera=FRONT, chunks_size=1000):
    return root / f"videos/chunk-{episode // chunks_size:03d}/{camera}/episode_{episode:06d}.mp4"


def write_v3(root, lengths, files=None, **encoding):
    """`files` gives, for each camera, the number of each episode's video file."""
    files = {FRONT: [0] * len(lengths)} if files is None else files
    _write_info(
        root,
        lengths,
        files,
        codebase_version="v3.0",
        data_path="data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        video_path="videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    )
    records, contents = _episode_records(lengths), {}
    for episode, indices in enumerate(numbering(lengths)):
        records[episode] |= {"data/chunk_index": 0, "data/file_index": 0}
        for camera, numbers in files.items():
            frames = contents.setdefault(v3_video(root, camera, numbers[episode]), [])
            records[episode] |= {
                f"videos/{camera}/chunk_index": 0,
                f"videos/{camera}/file_index": numbers[episode],
                f"videos/{camera}/from_timestamp": float(np.float32(len(frames) / FPS)),
                f"videos/{camera}/to_timestamp": float(
                    np.float32((len(frames) + len(indices)) / FPS)
                ),
            }
            frames += indices
    for path, frames in contents.items():
        write_clip(path, frames, FPS, **encoding)
    tables = [rows(episode, indices) for episode, indices in enumerate(numbering(lengths))]
    write_table(v3_data(root), pa.concat_tables(tables))
    write_table(v3_episodes(root), pa.Table.from_pylist(records))
    write_table(root / "meta/tasks.parquet", pa.Table.from_pylist(_task_records()))
    return root


def v3_data(root, file=0):
    return root / f"data/chunk-000/file-{file:03d}.parquet"


def v3_video(root, camera=FRONT, file=0):
    return root / f"videos/{camera}/chunk-000/file-{file:03d}.mp4"


def v3_episodes(root):
    return root / "meta/episodes/chunk-000/file-000.parquet"


def numbering(lengths):
    ends = np.cumsum(lengths).tolist()
    return [list(range(end - length, end)) for end, length in zip(ends, lengths, strict=True)]


def rows(episode, indices):
    steps = np.arange(len(indices))
    return pa.table(
        {
            "action": pa.array([[index, -index] for index in indices], pa.list_(pa.float32(), 2)),
            "timestamp": np.float32(steps / FPS),
            "frame_index": steps,
            "episode_index": np.full(len(steps), episode),
            "index": indices,
            "task_index": np.full(len(steps), episode % 2),
        }
    )


def write_table(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=25)


def set_columns(path, **columns):
    """Replace or add columns of a parquet file; None removes one."""
    table = pq.read_table(path)
    merged = dict(zip(table.column_names, table.columns, strict=True)) | columns
    write_table(path, pa.table({name: x for name, x in merged.items() if x is not None}))


def edit_info(root, features=(), **changes):
    info = json.loads((root / "meta/info.json").read_text()) | changes
    info["features"].update(features)
    (root / "meta/info.json").write_text(json.dumps(info, indent=2))


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def _task_records():
    return [{"task_index": index, "task": task} for index, task in enumerate(TASKS)]


def _episode_records(lengths):
    return [
        {"episode_index": index, "tasks": [TASKS[index % 2]], "length": length}
        for index, length in enumerate(lengths)
    ]


def _write_info(root, lengths, cameras, **fields):
    counters = ("frame_index", "episode_index", "index", "task_index")
    features = {
        **{camera: {"dtype": "video", "shape": [*SIZE, 3]} for camera in cameras},
        "action": {"dtype": "float32", "shape": [2], "names": {"motors": ["up", "down"]}},
        "timestamp": {"dtype": "float32", "shape": [1]},
        **{name: {"dtype": "int64", "shape": [1]} for name in counters},
    }
    totals = {"total_episodes": len(lengths), "total_frames": sum(lengths)}
    (root / "meta").mkdir(parents=True, exist_ok=True)
    info = {"fps": FPS, "splits": {"train": f"0:{len(lengths)}"}, "features": features}
    (root / "meta/info.json").write_text(json.dumps(fields | totals | info, indent=2))
