import av
import cv2
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from support import bags
from support.bags import compressed, image, joints, pose, write_bag
from trackpolicy.cli import main
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.images import encode_png
from trackpolicy.datasets.sources import apply_mapping, open_source
from trackpolicy.datasets.sources.bags.clock import latest, ticks

FRONT, ARM = "front/color/image_raw", "joint_states/position"


def frame(number):
    """Its red tells its number."""
    return np.full((16, 32, 3), (8 * number, 30, 200), np.uint8)


def filming(encode=image, count=20):
    return [(n / 10 + 0.004, f"/{FRONT}", encode(frame(n))) for n in range(count)]


def moving(until=2.0):
    """At 100 Hz, with joints that tell the time, in an order that changes."""
    times = np.arange(0, until, 0.01).round(2)
    values = [[("j2", -t), ("j10", 1.0), ("j1", t)][:: (-1) ** n] for n, t in enumerate(times)]
    return [(t, "/joint_states", joints(**dict(own))) for t, own in zip(times, values, strict=True)]


def loaded(path, **options):
    source = open_source(path, **options)
    (ref,) = source.episodes()
    return source.load(ref.id)


def shown(episode):
    return [round(each[..., 0].mean() / 8) for each in episode.cameras[FRONT].frames()]


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *(("a.mcap", None), ("a.mcap", "ZSTD"), ("a", None)),
        *(("a.bag", None), ("a.bag", "LZ4"), ("a.bag", "BZ2")),
    ],
)
def test_every_container_gives_the_same_steps(tmp_path, name, codec):
    info = "sensor_msgs/msg/CameraInfo", {"height": 16, "width": 32, "k": np.arange(9.0)}
    more = [(0, "/front/camera_info", info), (0.5, "/instruction", bags.text("Wave."))]
    more += [(n / 50, "/ee_pose", pose(n / 50)) for n in range(100)]
    write_bag(tmp_path / name, [*filming(), *moving(), *more], 0.03, codec=codec)

    episode, times = loaded(tmp_path), np.arange(20) / 10

    assert shown(episode) == [*range(20)] and episode.fps == 10 and episode.instruction == "Wave."
    assert episode.columns[ARM] == ["j1", "j2", "j10"]
    np.testing.assert_allclose(episode.arrays[ARM].T, [times, -times, 0 * times + 1], atol=1e-6)
    assert episode.columns["ee_pose"] == ["x", "y", "z", "qx", "qy", "qz", "qw"]
    np.testing.assert_allclose(episode.arrays["ee_pose"][:, 0], times, atol=1e-6)
    assert episode.metadata["camera_info"]["front/camera_info"]["matrix"][1] == [3, 4, 5]
    facts = episode.metadata["topics"]["joint_states"]
    assert (facts["rate"], facts["skew"]) == (100, 0.03) and "cut_off" not in episode.metadata


@pytest.mark.parametrize(
    "encode",
    [
        lambda f: image(np.ascontiguousarray(f[..., ::-1]), "bgr8", padding=5),
        lambda f: image(cv2.cvtColor(f, cv2.COLOR_RGB2BGRA), "bgra8"),
        lambda f: image(np.tile(f[0, 0, [[0, 1], [1, 2]]], (8, 16)), "bayer_rggb8"),
        lambda f: compressed(encode_png(f), "png"),
        lambda f: compressed(cv2.imencode(".jpg", f[..., ::-1])[1], "bgr8; jpeg compressed bgr8"),
    ],
)
def test_every_encoding_gives_rgb(tmp_path, encode):
    episode = loaded(write_bag(tmp_path / "a.mcap", filming(encode, 4)))

    frames = [*episode.cameras[FRONT].frames()]

    np.testing.assert_allclose(frames, [*map(frame, range(4))], atol=3)


def test_depth_keeps_its_values(tmp_path):
    def depth(picture):
        return 100 * picture[..., 0].astype(np.uint16) + 1

    def packed(picture):
        png = cv2.imencode(".png", depth(picture))[1].tobytes()
        return compressed(bytes(12) + png, "16UC1; compressedDepth png")

    for name, encode in (("a.bag", lambda f: image(depth(f), "16UC1", 2)), ("b.bag", packed)):
        episode = loaded(write_bag(tmp_path / name, filming(encode, 4)))
        assert episode.arrays[FRONT].tolist() == [depth(frame(n)).tolist() for n in range(4)]


def test_a_video_is_read_from_its_first_keyframe(tmp_path):
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt = 32, 16, "yuv420p"
    encoder.options = {"tune": "zerolatency", "x264-params": "keyint=5:scenecut=0", "crf": "8"}

    def encode(picture):
        (packet,) = encoder.encode(av.VideoFrame.from_ndarray(picture, "rgb24"))
        return compressed(bytes(packet), "h264", bags.VIDEO)

    episode = loaded(write_bag(tmp_path / "a.mcap", [*filming(encode)[2:], *moving()]))

    assert shown(episode) == [*range(5, 20)] and episode.arrays[ARM][0, 0] == 0.5


@pytest.mark.parametrize(("name", "codec"), [("a.mcap", "LZ4"), ("a.bag", None), ("a.bag", "LZ4")])
@pytest.mark.parametrize("share", [0.55, 0.7])
def test_a_bag_that_was_cut_off_gives_what_it_holds(tmp_path, caplog, name, codec, share):
    file = write_bag(tmp_path / name, [*filming(), *moving()], codec=codec)
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])

    episode = loaded(file)

    assert 5 < episode.length < 20 and shown(episode) == [*range(episode.length)]
    assert episode.metadata["cut_off"] and "was cut off" in caplog.text


def test_damage_within_a_bag_fails_it(tmp_path):
    file = write_bag(tmp_path / "a.mcap", filming())
    file.write_bytes(file.read_bytes().replace(bytes([80, 30, 200]), bytes(3), 1))

    with pytest.raises(InputError, match="is damaged"):
        loaded(file)


def test_a_dropped_frame_keeps_the_clock_and_is_counted(tmp_path):
    frames = filming()
    episode = loaded(write_bag(tmp_path / "a.mcap", [*frames[:5], *frames[6:], *moving()]))

    assert shown(episode)[3:8] == [3, 4, 4, 6, 7] and episode.arrays[ARM][5, 0] == 0.5
    assert episode.metadata["repeated_frames"] == {FRONT: 1}


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        (lambda: [*filming()[:5], *filming()[15:]], "image_raw has been silent for 1.0 s at 1.4"),
        (lambda: [*filming(), *moving(1.0)], "joint_states has been silent"),
        (lambda: [*filming(), *moving()[150:]], "joint_states begins 1.5 s apart"),
        (lambda: filming(lambda f: image(f, "8UC3")), "encoding is 8UC3.*reader.ignore"),
    ],
)
def test_a_topic_that_fails_is_named(tmp_path, messages, message):
    with pytest.raises(InputError, match=message):
        loaded(write_bag(tmp_path / "a.mcap", messages()))


def test_a_command_holds_until_the_next_and_a_topic_can_be_ignored(tmp_path):
    commands = [(0, "/cmd", joints(grip=0)), (0.95, "/cmd", joints(grip=1))]
    file = write_bag(tmp_path / "a.mcap", [*filming(), *moving(0.3), *commands])

    episode = loaded(file, ignore=["/joint_states"], step_rate=5)

    assert shown(episode) == [*range(0, 20, 2)] and [*episode.arrays] == ["cmd/position"]
    assert episode.arrays["cmd/position"][:, 0].tolist() == [0] * 5 + [1] * 5


@given(st.integers(0, 999), st.sampled_from([None, 7.0]))
def test_no_step_looks_into_the_future_or_past_a_newer_message(seed, rate):
    rng = np.random.default_rng(seed)
    gaps = {"a": (9, 11, 40), "b": (3, 4, 120), "c": (0.5, 2, 400)}
    streams = {name: np.cumsum(1e7 * rng.uniform(*own)).astype(int) for name, own in gaps.items()}

    steps = ticks(streams, ["a", "b"], rate)

    assert len(steps) > 20 and (np.diff(steps) > 0).all()
    for times in streams.values():
        assert [times[times <= step].max() for step in steps] == [*times[latest(times, steps)]]


def test_inspect_lists_topics_and_proposes_a_mapping_that_works(tmp_path, capsys):
    write_bag(tmp_path / "a.mcap", [*filming(), *moving()])

    assert main(["inspect", str(tmp_path)]) == 0

    listed, _, proposal = capsys.readouterr().out.partition("for a task file:")
    row = ["joint_states", "sensor_msgs/msg/JointState", "200", "100", "0.01", "0"]
    assert row in [line.split() for line in listed.splitlines()]
    episode = apply_mapping(open_source(tmp_path), **yaml.safe_load(proposal)["mapping"]).load(
        "a.mcap"
    )
    assert [*episode.cameras] == ["front"] and episode.columns["action"] == ["j1", "j2", "j10"]
    np.testing.assert_allclose(episode.arrays["action"][[0, -2, -1], 0], [0.1, 1.9, 1.9])
