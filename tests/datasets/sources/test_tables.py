import json

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from support.commands import train
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.sources import open_source
from trackpolicy.datasets.video import write_video

CSV = "time,x,y,action_x,action_y,task\n0,1.5,2,3,4,Go.\n0.1,2.5,3,4,5,Go.\n0.2,3.5,4,5,6,Go.\n"
STATE, ACTION = [[1.5, 2], [2.5, 3], [3.5, 4]], [[3.0, 4], [4.0, 5], [5.0, 6]]
COLUMNS = {"state": STATE, "action": ACTION}
ROWS = [{"state": s, "action": a, "task": "Go."} for s, a in zip(STATE, ACTION, strict=True)]


def make(root, tables, videos, content=CSV, frames=3):
    """Each video is as bright as its place in the list says."""
    for name in (*tables, *videos):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
    for name in tables:
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    for number, name in enumerate(videos):
        write_video(root / name, np.full((frames, 16, 16, 3), 40 * number, np.uint8), 10)
    return root


@pytest.mark.parametrize(
    ("table", "video"),
    [
        ("annotation/{}/1.csv", "videos/{}/1/{}.mp4"),
        ("{}/data.csv", "{}/{}.mp4"),
        ("{}/data.csv", "{}/videos/{}.mp4"),
        ("take_{}.csv", "take_{}_{}.mp4"),
        ("tables/{}.csv", "{1}/{0}.mp4"),
    ],
)
def test_each_table_finds_its_own_videos(tmp_path, table, video):
    takes, cameras = ("train", "val"), ("left", "wrist")
    videos = [video.format(take, camera) for take in takes for camera in cameras]
    source = open_source(make(tmp_path, [*map(table.format, takes)], videos))

    episodes = [source.load(ref.id) for ref in source.episodes()]

    shown = [
        {n: round(next(c.frames()).mean() / 40) for n, c in e.cameras.items()} for e in episodes
    ]
    assert shown == [{"left": 0, "wrist": 1}, {"left": 2, "wrist": 3}]


def test_episodes_and_cameras_may_have_the_same_numbers(tmp_path):
    videos = [f"videos/{take}/{camera}.mp4" for take in (0, 1) for camera in (0, 1)]
    cameras = open_source(make(tmp_path, ["0.csv", "1.csv"], videos)).load("1").cameras

    shown = {name: round(next(each.frames()).mean() / 40) for name, each in cameras.items()}

    assert shown == {"camera_0": 2, "camera_1": 3}


def parquet():
    pyarrow.parquet.write_table(
        pyarrow.Table.from_pylist(ROWS), out := pyarrow.BufferOutputStream()
    )
    return out.getvalue().to_pybytes()


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        ("csv", CSV),
        ("csv", "\ufeff" + CSV.replace("\n", "\r\n").replace(",", ", ") + ",,,,,\r\n"),
        ("csv", "".join(f"{n or ''},{line}\n" for n, line in enumerate(CSV.splitlines()))),
        ("csv", CSV.replace("action_", "Action ")),
        ("tsv", CSV.replace(",", "\t")),
        ("json", json.dumps(COLUMNS | {"texts": ["Go."], "fast": [[0.0]] * 9})),
        ("json", json.dumps({"steps": ROWS, "success": True})),
        ("jsonl", "\n".join(map(json.dumps, ROWS))),
        ("parquet", parquet()),
    ],
    ids=range(9),
)
@pytest.mark.parametrize("frames", [3, 4])
def test_every_form_gives_the_same_episode(tmp_path, suffix, content, frames):
    episode = open_source(make(tmp_path, [f"1.{suffix}"], ["1.mp4"], content, frames)).load("1")

    assert {key: episode.arrays[key].tolist() for key in COLUMNS} == COLUMNS
    assert (episode.instruction, episode.fps) == ("Go.", 10)
    assert len([*episode.cameras["video"].frames()]) == episode.length == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV.replace(",", ";"), "with commas between them"),
        (CSV.replace("2.5", '"2,5"'), "line 3 of .* 'x' is '2,5'"),
        (CSV.replace("2.5", "2,5"), "Line 3 of .* has 7 cells"),
        (CSV.replace("2.5", "#REF!"), "'x' is '#REF!'"),
        (CSV.replace(",y,", ",x,"), "several columns named 'x'"),
        (CSV.partition("\n")[2], "must name its columns"),
        ("My robot,,,,,\n" + CSV, "no title above"),
        (CSV.encode("utf-16"), "Save it as UTF-8"),
        (CSV + CSV.partition("\n")[2], r"1.csv has 6 rows, but its videos have 3 frames \(1.mp4\)"),
    ],
    ids=range(9),
)
def test_a_table_that_would_be_misread_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        open_source(make(tmp_path, ["1.csv"], ["1.mp4"], content)).load("1")


def test_neither_a_table_nor_a_video_is_passed_over(tmp_path):
    source = open_source(make(tmp_path, ["1.csv", "2.csv"], ["1.mp4"]))
    with pytest.raises(InputError, match="No video goes with"):
        source.load(source.episodes()[1].id)
    with pytest.raises(InputError, match=r"No table goes with 1 videos, such as .*3\.mp4"):
        open_source(make(tmp_path, [], ["3.mp4"])).episodes()


def test_a_note_beside_a_video_is_no_table(tmp_path):
    note = json.dumps({"title": "Lift", "tags": ["a", "b", "c"]})
    assert open_source(make(tmp_path, ["1.json"], ["1.mp4"], note)).format == "videos"


def test_without_commands_the_advice_is_the_next_pose(tmp_path, capsys):
    content = json.dumps({"states": STATE, "joints": ACTION})
    source = make(tmp_path / "data", ["1.json"], ["1.mp4"], content)
    words = [
        f"source={source}",
        f"run_dir={tmp_path}/run",
        "trainer.max_steps=1",
        "eval.episodes=0",
    ]

    assert train(*words, store=tmp_path / "first") == 2
    assert "mapping.next_pose=joints" in capsys.readouterr().err
    assert train(*words, "mapping.next_pose=joints", store=tmp_path / "second") == 0
