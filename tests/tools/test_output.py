"""A command replaces only what trackpolicy wrote."""

import json

import pytest

from support.frames import painted_frames
from support.stores import counting_episode, ingest
from trackpolicy.cli import main
from trackpolicy.common.errors import InputError
from trackpolicy.datasets.video.write import write_video
from trackpolicy.points.finders.patches import PatchFinder
from trackpolicy.tools.annotate.session import Annotation
from trackpolicy.tools.output import output_folder
from trackpolicy.tools.recordings import Recordings

COMMANDS = [["export", "--format", "npz"], ["report", "--sample", "0"], ["replay"]]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return ingest([counting_episode(5)], tmp_path_factory.mktemp("output") / "store").path


def files_in(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_a_folder_is_replaced_only_while_all_of_it_is_ours(store, tmp_path, command, capsys):
    (verb, *flags), out = command, tmp_path / "out"

    def write(folder):
        return main([verb, str(store), *flags, "--out", str(folder), "--overwrite"])

    assert write(out) == write(out) == 0
    written = max(files_in(out))
    for mine in (tmp_path / "own/index.html", out / "notes/.todo", written):
        mine.parent.mkdir(exist_ok=True)
        mine.write_text("mine")
        before = files_in(tmp_path)
        assert write(out if mine.is_relative_to(out) else mine.parent) == 2
        assert mine.name in capsys.readouterr().err and files_in(tmp_path) == before
        mine.unlink()
    assert write(out) == 0 and written.exists()


def test_a_file_that_is_added_during_the_work_survives(tmp_path):
    with output_folder(out := tmp_path / "out", overwrite=False) as draft:
        (draft / "result").write_text("first")
    with pytest.raises(InputError, match="late"), output_folder(out, overwrite=True):
        (out / "late").write_text("mine")
    assert (out / "late").read_text() == "mine" and (out / "result").read_text() == "first"


def test_only_a_replayed_video_is_replaced(store, tmp_path):
    write_video(own := tmp_path / "own.mp4", painted_frames(3), 10)
    before, command = own.read_bytes(), ["replay", str(store), "--overwrite", "--video"]
    assert main([*command, str(own)]) == 2 and own.read_bytes() == before

    ours = tmp_path / "ours.mp4"
    assert main([*command, str(ours)]) == 0
    whole = ours.stat().st_size
    assert main([*command, str(ours), "--steps", "0"]) == 0 and ours.stat().st_size < whole


def test_onnx_replaces_only_its_own_graph(tmp_path, capsys):
    onnx = pytest.importorskip("onnx")
    model = onnx.helper.make_model(onnx.helper.make_graph([], "graph", [], []))
    theirs = model.SerializeToString()
    onnx.helper.set_model_props(model, {"trackpolicy": "{}"})
    out = tmp_path / "out.onnx"
    for content, is_ours in (
        (b"chapter 1", False),
        (theirs, False),
        (model.SerializeToString(), True),
    ):
        out.write_bytes(content)
        assert main(["onnx", str(tmp_path / "no_policy"), "--out", str(out)]) == 2
        said = capsys.readouterr().err
        assert (
            "no_policy" if is_ours else "is not replaced"
        ) in said and out.read_bytes() == content


def test_saving_clicks_loses_nothing_that_the_user_wrote(store, tmp_path):
    clicks = {"frames": [{"episode": 0, "step": 0, "camera": "image", "points": {"cup": [1, 2]}}]}
    (out := tmp_path / "points.json").write_text(json.dumps(clicks | {"note": "mine"}))
    annotation = Annotation(lambda: Recordings(store), out, PatchFinder())
    frames = annotation.state()["frames"]
    assert annotation.save([], [frames])["saved"] and annotation.save(frames, [[]])["saved"]
    assert json.loads(out.read_text())["note"] == "mine"

    out.write_text('{"edited": true}')
    with pytest.raises(InputError, match="no points file"):
        annotation.save(frames, [frames])
    assert out.read_text() == '{"edited": true}'
