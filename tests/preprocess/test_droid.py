import json
from collections import Counter

import numpy as np
import pytest
from hydra import compose, initialize_config_module

from support.droid import (
    EXTERIOR,
    OTHER,
    SERIALS,
    WRIST,
    Take,
    write_droid,
    write_official,
    write_per_episode,
)
from support.frames import read_indices
from support.rlds import edit_json
from trackpolicy.cli import main
from trackpolicy.datasets.errors import InputError, SkipEpisode
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.preprocess.droid import DroidSource
from trackpolicy.preprocess.droid.options import DroidOptions
from trackpolicy.preprocess.manifest import manifest_path
from trackpolicy.tools.check import check
from trackpolicy.tools.export import export

KEPT = Take("10:00:00")
FAILURE = Take("11:00:00", outcome="failure", xs=[0.5] * 20)
LATE = Take("12:00:00", xs=[2.0] * 5 + [0.5] * 11)
NEVER = Take("13:00:00", xs=[2.0] * 12)
SHORT = Take("14:00:00", xs=[0.5] * 9)
UNCALIBRATED = Take("14:20:00")
TAKES = [KEPT, FAILURE, LATE, NEVER, SHORT, UNCALIBRATED]
HIDDEN = "fewer than 2 gripper points visible at frame 0"


@pytest.fixture(scope="module")
def rlds(tmp_path_factory):
    return write_droid(tmp_path_factory.mktemp("droid"), TAKES)


@pytest.fixture
def calibration(tmp_path):
    return write_per_episode(tmp_path / "cameras", TAKES[:-1])


def outcomes(source):
    """Each episode's length, or why it is skipped."""
    results = []
    for ref in source.episodes():
        try:
            results.append(source.load(ref.id).length)
        except SkipEpisode as skip:
            results.append(skip.reason)
    return results


def preprocess(store, source, calibration, *overrides):
    """Runs the command, and returns its exit code and each episode's line in the manifest."""
    words = [f"store={store}", f"source={source}", f"calibration={calibration or 'null'}"]
    task = [] if any(word.startswith("experiment=") for word in overrides) else ["task=droid"]
    code = main(["preprocess", *task, *words, "preprocess.previews=0", *overrides])
    return code, json.loads(manifest_path(store).read_text())["episodes"]


def test_the_task_has_the_documented_defaults():
    with initialize_config_module("trackpolicy.configs", version_base="1.3"):
        cfg = compose("config", ["task=droid"])
    assert "cotracker" in cfg.tracker._target_
    options = {key: cfg.reader[key] for key in vars(DroidOptions())}
    assert options == vars(DroidOptions()) | {
        "gripper_points": [*map(list, DroidOptions().gripper_points)]
    }


@pytest.mark.parametrize(
    ("options", "changes"),
    [
        ({}, {}),
        ({"outcome": "success"}, {1: "not a success"}),
        ({"min_frames": 9}, {4: 9}),
        ({"max_frames": 16}, {1: "more than 16 frames"}),
        ({"min_visible": 0}, {2: 16, 3: 12}),
        ({"keep_uncalibrated": True}, {5: 12}),
        ({"borrow_minutes": 20}, {5: 12}),
        (
            {"start_when_visible": True, "max_frames": 12},
            {
                1: "more than 12 frames",
                2: 11,
                3: "fewer than 2 gripper points visible in every frame",
            },
        ),
        ({"cameras": [WRIST]}, {2: 16, 3: 12, 5: 12}),
        ({"cameras": {"side": OTHER}}, dict.fromkeys(range(4), "no refined extrinsics")),
        ({"cameras": None}, {}),
    ],
)
def test_each_option_moves_only_its_own_episodes(rlds, calibration, options, changes):
    expected = [12, 20, HIDDEN, HIDDEN, "fewer than 10 frames", "no calibration"]
    expected = [changes.get(number, usual) for number, usual in enumerate(expected)]
    source, plain = DroidSource(rlds, calibration, **options), DroidSource(rlds, calibration)
    assert outcomes(source) == expected
    assert source.settings() == plain.settings()
    assert (source.episodes() == plain.episodes()) == (not options)


@pytest.mark.parametrize(
    "options",
    [{"outcome": "succes"}, {"min_frame": 3}, {"gripper_points": [[0, 0]]}, {"max_frames": 5}],
)
def test_a_wrong_option_is_named(rlds, options):
    with pytest.raises(InputError, match=next(iter(options))):
        DroidSource(rlds, **options)


def test_the_gripper_follows_the_measured_pose(rlds, calibration):
    episode = DroidSource(rlds, calibration).load("train/000000")
    (gripper,) = episode.tracks["gripper"][EXTERIOR]
    offsets = [[0, 0], [16.1, -4.5], [16.1, 4.5], [13, -4.5], [13, 4.5], [13, 0], [6.5, 0]]
    flange = np.array([[[43.5 + 2 * t, 35.5]] for t in range(12)])
    np.testing.assert_allclose(gripper.xy, flange + offsets, atol=1e-3)
    assert gripper.visible.all()
    assert (episode.fps, episode.instruction) == (15, "wipe the table")
    assert episode.columns["action"][-1] == "gripper"
    assert (episode.metadata["uuid"], episode.metadata["success"]) == (KEPT.id, True)


def test_a_late_start_trims_everything_alike(rlds, calibration):
    episode = DroidSource(rlds, calibration, start_when_visible=True).load("train/000002")
    assert episode.metadata["first_step"] == 5
    assert read_indices(episode.cameras[EXTERIOR].frames()) == list(range(5, 16))
    assert read_indices(episode.cameras[WRIST].frames()) == list(range(205, 216))
    assert episode.arrays["joint_position"][:, 0].tolist() == list(range(5, 16))
    assert episode.tracks["gripper"][EXTERIOR][0].visible.tolist() == [[True] * 7] * 11


def test_a_borrowed_calibration_is_recorded(rlds, calibration):
    episode = DroidSource(rlds, calibration, borrow_minutes=20).load("train/000005")
    assert episode.metadata["calibration"] == {EXTERIOR: {"from": SHORT.id, "borrowed": True}}


def test_no_calibration_means_uniform_queries_and_says_so(tmp_path, capsys):
    source = write_droid(tmp_path / "rlds", [KEPT])
    assert preprocess(tmp_path / "store", source, None, "tracker=klt")[0] == 0
    assert capsys.readouterr().err.count("uniform queries") == 1
    (segment,) = EpisodeStore(tmp_path / "store")[0].segments(EXTERIOR)
    assert Counter(segment.groups.tolist()) == {"uniform": 1000}


def test_queries_and_their_export(tmp_path):
    edge = Take(xs=[-0.16] * 10)  # the flange is off the left edge, and the others are not
    source, cameras = write_droid(tmp_path / "rlds", [edge]), write_official(tmp_path / "c", [edge])
    assert preprocess(tmp_path / "store", source, cameras, "tracker=klt")[0] == 0
    episode = EpisodeStore(tmp_path / "store")[0]
    known = episode.tracks(EXTERIOR, "gripper")
    (exterior,), (wrist,) = episode.segments(EXTERIOR), episode.segments(WRIST)
    groups = ["gripper"] * 7 + ["around"] * 300 + ["along"] * 50 + ["uniform"] * 643
    assert exterior.groups.tolist() == groups
    assert not exterior.queries[:, 0].any()
    np.testing.assert_array_equal(exterior.queries[:7, 1:], known.xy[0])
    assert exterior.visible[0, :7].tolist() == [False] + [True] * 6
    assert exterior.queries[7:307, 2].std() == pytest.approx(15, rel=0.2)
    assert wrist.groups.tolist() == ["uniform"] * 300 + ["bottom"] * 700
    assert wrist.queries[:300, 2].min() < 10 and wrist.queries[300:, 2].min() >= 0.6 * 72 - 0.5

    export(tmp_path / "store", "npz", tmp_path / "out")
    expected = {
        "episode_idx": 0,
        "uuid": edge.id,
        "images_exterior": episode.frames(EXTERIOR),
        "images_wrist": episode.frames(WRIST),
        "actions": episode.array("action"),
        "mesh_vertices_2d_exterior": known.xy,
        "mesh_vertices_vis_exterior": known.visible,
        "tracks_exterior": exterior.xy,
        "tracks_vis_exterior": exterior.visible,
        "tracks_wrist": wrist.xy,
        "tracks_vis_wrist": wrist.visible,
        "mesh_indices": np.arange(7),
    }
    with np.load(tmp_path / "out/episode_000000.npz") as file:
        for key, values in expected.items():
            np.testing.assert_array_equal(file[key], values, strict=True)


def test_skips_are_judged_again_and_other_episodes_keep_their_tracks(tmp_path):
    source = write_droid(tmp_path / "rlds", [KEPT, UNCALIBRATED, FAILURE])
    cameras = write_per_episode(tmp_path / "cameras", [KEPT, FAILURE])
    (cameras / f"{FAILURE.id}_cameras.json").write_text("{")
    arguments = tmp_path / "store", source, cameras, "tracker=klt", "queries=default"
    code, before = preprocess(*arguments)
    assert code and [line["outcome"] for line in before] == ["stored", "skipped", "failed"]
    assert f"{FAILURE.id}_cameras.json is not valid JSON" in before[2]["detail"]
    written = {file: file.stat().st_mtime_ns for file in (tmp_path / "store").rglob("klt/**/*")}

    write_per_episode(cameras, [UNCALIBRATED, FAILURE])
    code, after = preprocess(*arguments)
    assert (code, [line["outcome"] for line in after]) == (0, ["stored"] * 3)
    assert after[0] == before[0]
    assert written and all(file.stat().st_mtime_ns == time for file, time in written.items())

    def shift(content):
        content[SERIALS[0]]["optimized_extrinsics"][0][3] += 0.1

    edit_json(cameras / f"{KEPT.id}_cameras.json", shift)
    assert preprocess(*arguments)[1][1:] == after[1:]
    moved = EpisodeStore(tmp_path / "store")[0].tracks(EXTERIOR, "gripper")
    assert moved.xy[0, 0, 0] == pytest.approx(53.5, abs=1e-3)


def test_a_camera_turned_by_five_degrees_shows_in_the_gripper_error(tmp_path):
    turned = [0.5, 0.0, 1.0, np.pi + np.radians(5), 0.0, 0.0]
    takes = [Take("10:00:00", filmed=True), Take("11:00:00", filmed=True, camera=turned)]
    source, cameras = write_droid(tmp_path / "rlds", takes), write_official(tmp_path / "c", takes)
    preprocess(tmp_path / "store", source, cameras, "tracker=klt", "queries.default.total=7")
    errors = [
        e.track_metrics()[f"{EXTERIOR}/gripper_error_px"] for e in EpisodeStore(tmp_path / "store")
    ]
    assert errors[0] < 1.5 and errors[1] > 3 * errors[0]
    findings = check(tmp_path / "store")
    assert [f.episode for f in findings if f.kind == "gripper_mismatch"] == ["train/000001"]


def test_pretraining_keeps_uncalibrated_episodes_and_reseeds(tmp_path):
    takes = [Take("10:00:00", xs=[2.0] * 5 + [0.5] * 30), UNCALIBRATED]
    source, cameras = (
        write_droid(tmp_path / "rlds", takes),
        write_official(tmp_path / "c", takes[:1]),
    )
    overrides = "experiment=droid_pretrain", "tracker=klt", "mapping.size=[36,64]"
    assert preprocess(tmp_path / "store", source, cameras, *overrides)[0] == 0
    late, uncalibrated = EpisodeStore(tmp_path / "store")
    first, second = late.segments(EXTERIOR, "klt_reseeded")
    assert (first.start, second.start) == (0, 16)
    assert not first.visible[:, :7].any() and second.visible[0, :7].all()
    np.testing.assert_allclose(second.queries[0], [0, 31.5, 17.5], atol=1e-3)
    assert set(uncalibrated.segments(EXTERIOR)[0].groups) == {"uniform"}
    with pytest.raises(InputError, match="re-seeded"):
        export(tmp_path / "store", "npz", tmp_path / "out")
    assert not list(tmp_path.glob("*out*"))


@pytest.mark.parametrize("form", ["cameras", "official"])
def test_real_projections_and_skips(real_data, tmp_path, form):
    folder = real_data / "droid"
    arguments = tmp_path / "store", folder / "rlds", folder / form, "tracker=none"
    code, lines = preprocess(*arguments)
    assert code == 0
    reasons = [None, HIDDEN, "fewer than 10 frames", None, *["no calibration"] * 4]
    assert [line.get("reason") for line in lines] == reasons

    preprocess(*arguments, "reader.min_visible=0")
    expected = json.loads((folder / "expected.json").read_text())["episodes"]
    calibrated = [facts for facts in expected if facts["calibrated"]]
    for episode, facts in zip(EpisodeStore(tmp_path / "store"), calibrated, strict=True):
        assert (episode.metadata["uuid"], len(episode)) == (facts["episode_id"], facts["steps"])
        gripper = episode.tracks(EXTERIOR, "gripper")
        for one in facts["projected"]:
            np.testing.assert_allclose(gripper.xy[one["frame"]], one["points"], atol=0.05)
            assert gripper.visible[one["frame"]].tolist() == one["in_image"]
