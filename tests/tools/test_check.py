import json
import shutil

import av
import numpy as np
import pytest

from support import lerobot
from support.clips import write_clip
from support.stores import ingest
from support.takes import CAMERA, FPS, STATE, film, take, write_takes
from trackpolicy.cli import main
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.sources import open_source
from trackpolicy.tools.check import check


def found(path, **options):
    return [(f.kind, f.severity, f.episode, f.key, f.step) for f in check(path, **options)]


@pytest.fixture
def takes():
    return [take(seed) for seed in range(5)]


def assign(key, where, value):
    def plant(one):
        one[key][where] = value(one[key]) if callable(value) else value

    return plant


def replace(key, change):
    return lambda one: one.update({key: change(one[key])})


def wait(one):
    for key in ("action", STATE, CAMERA):
        one[key] = np.concatenate([one[key][:1].repeat(24, axis=0), one[key][:16]])
    one[STATE][:, :4] += np.random.default_rng(0).normal(0, 0.001, (40, 4))


def go_dark(one):
    one[CAMERA] = np.random.default_rng(0).integers(0, 12, one[CAMERA].shape, np.uint8)


# The fault, and all that may be reported for it: kind, severity, key, step.
FAULTS = {
    "nan": (assign(STATE, (7, 2), np.nan), [("nan_values", "error", STATE, 7)]),
    "inf": (assign("action", (9, 0), -np.inf), [("infinite_values", "error", "action", 9)]),
    "stuck joint": (assign(STATE, np.s_[:, 3], 0.5), [("constant_column", "warning", STATE, 0)]),
    "spike": (
        assign("action", (12, 1), 5),
        [("action_outlier", "warning", "action", 12), ("action_jump", "warning", "action", 12)],
    ),
    "gripper spike": (
        assign("action", (39, 4), 255),
        [("action_outlier", "warning", "action", 39)],
    ),
    "jump within range": (
        assign("action", np.s_[20:, 2], lambda a: a[20:, 2] - 1.3 * np.sign(a[20:, 2].mean())),
        [("action_jump", "warning", "action", 20)],
    ),
    "lens cap": (go_dark, [("black_video", "error", CAMERA, 0)]),
    "one black frame": (assign(CAMERA, 5, 0), [("black_video", "warning", CAMERA, 5)]),
    "frozen": (assign(CAMERA, np.s_[:], lambda v: v[0]), [("frozen_video", "error", CAMERA, 0)]),
    "stall": (
        assign(CAMERA, np.s_[15:27], lambda v: v[15]),
        [("frozen_video", "warning", CAMERA, 15)],
    ),
    "few frames": (
        replace(CAMERA, lambda v: v[:-3]),
        [("frame_count_mismatch", "error", CAMERA, None)],
    ),
    "one frame more": (
        replace(CAMERA, lambda v: np.concatenate([v, v[-1:]])),
        [("frame_count_mismatch", "warning", CAMERA, 40)],
    ),
    "gap": (
        assign("timestamp", np.s_[22:], lambda t: t[22:] + 1 / FPS),
        [("timestamp_gap", "warning", "timestamp", 22)],
    ),
    "backwards": (
        assign("timestamp", 30, 0.5),
        [("timestamp_order", "error", "timestamp", 30)],
    ),
    "drift": (
        replace("timestamp", lambda t: np.arange(40) / FPS * 1.03),
        [("timestamp_drift", "warning", "timestamp", 17)],
    ),
    "idle": (wait, [("idle_start", "warning", STATE, 0)]),
    "blank": (
        replace("instruction", lambda _: " | "),
        [("empty_instruction", "warning", "instruction", None)],
    ),
    "no camera": (lambda one: one.pop(CAMERA), [("absent_camera", "warning", CAMERA, None)]),
    "no action": (lambda one: one.pop("action"), [("absent_array", "warning", "action", None)]),
    "narrow": (
        replace("action", lambda a: a[:, :4]),
        [("shape_mismatch", "warning", "action", None)],
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found_and_nothing_else(tmp_path, takes, fault):
    plant, expected = FAULTS[fault]
    plant(takes[2])
    wanted = [(kind, severity, "e2.h5", key, step) for kind, severity, key, step in expected]
    assert found(write_takes(tmp_path, takes)) == wanted


@pytest.mark.parametrize("first", range(10, 70, 10))
def test_sound_data_has_no_findings(tmp_path, first):
    takes = [take(seed, 15 + 9 * (seed % 7)) for seed in range(first, first + first // 10)]
    assert found(write_takes(tmp_path, takes)) == []


def test_noise_is_not_mistaken_for_faults(tmp_path):
    rng = np.random.default_rng(0)
    takes = [
        {
            "action": rng.normal(size=(30, 14)),
            STATE: rng.uniform(size=(30, 14)),
            CAMERA: rng.integers(0, 256, (30, 16, 16, 3), np.uint8),
        }
        for _ in range(12)
    ]
    assert found(write_takes(tmp_path, takes)) == []


def test_wrapping_angles_and_rare_flags_are_not_faults(tmp_path, takes):
    for number, one in enumerate(takes):
        roll = np.pi - 0.05 + 0.06 * one["action"][:, 0] + 0.02 * (number == 1)
        one["action"][:, 0] = (roll + np.pi) % (2 * np.pi) - np.pi
        one["action"][:, 4] = (np.arange(40) == 39) & (number == 0)
    assert any((one["action"][:, 0] < 0).any() for one in takes)
    assert found(write_takes(tmp_path, takes)) == []


def test_an_episode_in_other_units_is_an_outlier(tmp_path, takes):
    takes[3]["action"][:, :4] *= 1000
    outliers = [f for f in check(write_takes(tmp_path, takes)) if f.kind == "action_outlier"]
    assert [finding.episode for finding in outliers] == ["e3.h5"]


def test_a_column_that_never_changes_is_reported_once(tmp_path, takes):
    for one in takes:
        one["action"][:, 3] = 0.25
    (finding,) = check(write_takes(tmp_path, takes))
    assert (finding.kind, finding.episode, finding.key) == ("constant_column", None, "action")
    assert "column 3" in finding.message and "0.25" in finding.message


def test_a_pause_of_the_robot_is_not_a_frozen_camera(tmp_path, takes):
    for key in ("action", STATE, CAMERA):
        takes[0][key] = takes[0][key][np.r_[0:15, [15] * 12, 16:29]]
    assert found(write_takes(tmp_path, takes)) == []


@pytest.mark.parametrize("keyframe_every", [2, 250])
def test_a_frozen_camera_is_found_through_a_lossy_codec(tmp_path, keyframe_every):
    lerobot.write_v2(tmp_path, [40, 40, 40])
    for episode in range(3):
        frames = film(take(episode)[STATE], lerobot.SIZE)
        if episode == 1:
            frames[10:] = frames[10]
        with av.open(lerobot.v2_video(tmp_path, episode), "w") as file:
            options = {"crf": "30", "g": str(keyframe_every)}
            stream = file.add_stream("libx264", lerobot.FPS, options)
            stream.height, stream.width = lerobot.SIZE
            for frame in [*map(av.VideoFrame.from_ndarray, frames), None]:
                file.mux(stream.encode(frame))
    ((*facts, step),) = found(tmp_path)
    assert facts == ["frozen_video", "error", "episode_000001", lerobot.FRONT]
    assert 10 <= step <= 16  # the codec sharpens the picture over the first frames


def test_a_camera_at_a_third_of_the_rate_is_not_frozen(tmp_path, takes):
    takes[0][CAMERA] = takes[0][CAMERA][np.arange(40) // 3 * 3]
    assert found(write_takes(tmp_path, takes)) == []


def test_duplicates_and_leaks(tmp_path, takes):
    noise = np.random.default_rng(0).integers(-3, 4, takes[1][CAMERA].shape)
    encoded_again = takes[1] | {CAMERA: (takes[1][CAMERA] + noise).clip(0, 255).astype(np.uint8)}
    other_scene = takes[0] | {CAMERA: 255 - takes[0][CAMERA]}
    files = {"train/a.h5": takes[0], "train/b.h5": takes[1], "train/c.h5": takes[0]}
    files |= {"train/d.h5": other_scene, "val/e.h5": encoded_again, "val/f.h5": takes[2]}
    duplicate, leak = check(write_takes(tmp_path, files))
    assert (duplicate.kind, duplicate.episode) == ("duplicate_episode", "train/c.h5")
    assert (leak.kind, leak.severity, leak.episode) == ("split_leak", "error", "val/e.h5")
    assert "train/a.h5" in duplicate.message and "train/b.h5" in leak.message


@pytest.mark.parametrize(("frames", "severity"), [(19, "warning"), (26, "error"), (12, "error")])
def test_rows_that_disagree_with_a_video(tmp_path, frames, severity):
    lerobot.write_v2(tmp_path, [20, 20])
    write_clip(lerobot.v2_video(tmp_path, 1), list(range(20, 20 + frames)), lerobot.FPS)
    wanted = ("frame_count_mismatch", severity, "episode_000001", lerobot.FRONT)
    assert [one[:4] for one in found(tmp_path)] == [wanted]


def test_an_unreadable_episode_does_not_hide_the_others(tmp_path, takes):
    takes[4][CAMERA][:] = 0
    write_takes(tmp_path, takes)
    (tmp_path / "e1.h5").write_bytes((tmp_path / "e1.h5").read_bytes()[:2000])
    wanted = [("unreadable", "error", "e1.h5"), ("black_video", "error", "e4.h5")]
    assert [one[:3] for one in found(tmp_path)] == wanted


def test_a_store_has_the_findings_of_its_source(tmp_path, takes):
    FAULTS["gap"][0](takes[0])
    FAULTS["stall"][0](takes[1])
    takes[2]["action"][6, 0] = np.nan  # ingest refuses this episode, and the next
    FAULTS["few frames"][0](takes[3])
    source = write_takes(tmp_path / "source", takes)
    store = ingest(open_source(source), tmp_path / "store")
    assert len(store) == 3 and len(found(source)) == 4
    assert found(store.path) == found(source)


@pytest.mark.parametrize("damage", ["flipped bit", "short file", "metadata", "lost part"])
def test_damage_to_a_store_is_found(tmp_path, takes, damage):
    store = ingest(open_source(write_takes(tmp_path / "source", takes[:2])), tmp_path / "store")
    assert found(store.path) == []
    part = store.path / "parts" / store.records[1].part
    files = [file for file in part.rglob("*") if file.is_file() and file.name != "zarr.json"]
    actions = next(file for file in files if "action" in file.parts)
    if damage == "flipped bit":
        actions.write_bytes(bytes([actions.read_bytes()[0] ^ 1]) + actions.read_bytes()[1:])
    elif damage == "short file":
        frames = max(files, key=lambda file: file.stat().st_size)
        frames.write_bytes(frames.read_bytes()[:500])
    elif damage == "metadata":
        (part / "arrays/action/zarr.json").write_text("{")
    else:
        shutil.rmtree(part)
    findings = found(store.path)
    assert ("damaged_store", "error") in [one[:2] for one in findings]
    assert "e0.h5" not in [one[2] for one in findings]
    assert main(["check", str(store.path)]) == 1


def test_the_command_exits_with_1_on_errors_only(tmp_path, takes, capsys):
    FAULTS["gap"][0](takes[0])
    path = str(write_takes(tmp_path, takes))
    assert main(["check", path]) == 0 and main(["check", path, "--strict"]) == 1
    assert "0 errors and 1 warning" in capsys.readouterr().out
    go_dark(takes[1])
    write_takes(tmp_path, takes)
    assert main(["check", path, "--json"]) == 1
    gap, black = json.loads(capsys.readouterr().out)["findings"]
    assert (gap["episode"], gap["step"], black["kind"]) == ("e0.h5", 22, "black_video")
    for flags in (["--ignore", "black_video"], ["--no-video"], ["--reader", f"ignore=[{CAMERA}]"]):
        assert main(["check", path, *flags]) == 0
    with pytest.raises(InputError, match="Did you mean 'black_video'"):
        check(path, ignore=["blak_video"])


def test_the_faults_of_bridge(real_data):
    findings = check(real_data / "rlds/bridge/1.0.0")
    black = [f for f in findings if f.kind == "black_video"]
    leaks = [f for f in findings if f.kind == "split_leak"]
    assert len(black) == 50 and {finding.key for finding in black} == {"image_3"}
    assert sorted(f.episode for f in leaks) == [f"val/{number:06d}" for number in range(25)]
    assert len(findings) == 75


@pytest.mark.parametrize(
    ("name", "cameras"),
    [
        ("v2-picknplace", {"egoview"}),
        ("v3-droid-partial", {"wrist_image_left", "exterior_image_1_left"}),
    ],
)
def test_declared_cameras_that_are_absent(real_data, name, cameras):
    findings = check(real_data / "lerobot" / name, video=False)
    assert {f.key.rpartition(".")[2] for f in findings if f.kind == "absent_camera"} == cameras


def test_pusht_has_no_error(real_data):
    findings = check(real_data / "pusht/pusht_cchi_v7_replay.zarr")
    assert {(f.kind, f.severity) for f in findings} <= {("action_jump", "warning")}
    assert len(findings) <= 2


@pytest.mark.parametrize(
    ("name", "kind"),
    [("hdf5/mbodied", "column_mismatch"), ("lerobot/v3-fractal", "quaternion_sign")],
)
def test_real_faults_are_found(real_data, name, kind):
    """Two files of different robots, and a state whose quaternion turns into its negative."""
    assert [finding[0] for finding in found(real_data / name)] == [kind]


@pytest.mark.parametrize("name", ["lerobot/v3-bridge", "lerobot/v3-multi", "video"])
def test_sound_real_data_has_no_findings(real_data, name):
    assert found(real_data / name) == []
