"""One suite for every backend. Each has a process to itself, since their libraries can clash."""

import functools
import importlib.util
import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from support.clips import cut, decode_plainly, scramble, write_clip
from support.frames import painted_frames, read_indices
from support.video_jobs import read_every_way, read_until_error
from trackpolicy.datasets.video import VideoReader

REAL = {
    "av1_video.mkv": 125,
    "bt601_full_range.mp4": 60,
    "discard_first_keyframe.mp4": 25,
    "h265_10bits.mp4": 30,
    "h265_video.mp4": 10,
    "nasa_13013_rotated.mp4": 17,
    "test_non_zero_start.mp4": 12,
    "testsrc2_av1_10bit.mp4": 25,
    "testsrc2_odd_height_and_width_444.mp4": 25,
}
UNEVEN = np.cumsum(np.tile([0.02, 0.033, 0.2, 0.01, 0.05, 0.033], 6)).round(3) - 0.02
CLIPS = {
    "h264.mp4": {},
    "open_gop.mp4": {"x264-params": "open-gop=1:scenecut=0:b-adapt=0:bframes=3"},
    "hevc.mp4": {"codec": "libx265"},
    "av1.mp4": {"codec": "libsvtav1"},
    "vp9.webm": {"codec": "libvpx-vp9"},
    "h264.mkv": {},
    "h264.ts": {},
    "h264.avi": {},
    "bare.h264": {},
    "mjpeg.avi": {"codec": "mjpeg"},
    "mpeg4.mp4": {"codec": "mpeg4"},
    "uneven.mp4": {"times": UNEVEN},
    "uneven.mkv": {"times": UNEVEN},
    "dropped.avi": {
        "codec": "mpeg4",
        "times": np.delete(np.arange(40), [3, 10, 11, 22]) / 25,
        "fps": 25,
    },
    "interlaced.mp4": {"flags": "+ildct+ilme"},
}
HARD_TO_INDEX = ("h264.avi", "dropped.avi", "bare.h264", "h264.ts", "interlaced.mp4")
# The only files that a backend may refuse.
REFUSED = {
    "opencv": {"interlaced.mp4"},
    "ffmpeg": {"interlaced.mp4"},
    "torchcodec": {*HARD_TO_INDEX, "open_gop.mp4"},
    "decord": {*HARD_TO_INDEX, "discard_first_keyframe.mp4"}
    | {name for name in [*REAL, *CLIPS] if "av1" in name},
}


def require(backend):
    needs_program = backend in ("ffmpeg", "torchcodec")
    needs_package = backend in ("decord", "torchcodec")
    if (needs_program and not shutil.which("ffmpeg")) or (
        needs_package and not importlib.util.find_spec(backend)
    ):
        strict = os.environ.get("TRACKPOLICY_TEST_ALL_BACKENDS")
        (pytest.fail if strict else pytest.skip)(f"the {backend} backend is not installed")


@pytest.fixture(scope="module", params=["pyav", "torchcodec", "decord", "opencv", "ffmpeg"])
def backend(request):
    require(request.param)
    return request.param


@pytest.fixture(scope="module")
def run(backend):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield lambda job, *arguments: process.submit(job, backend, *arguments).result(120)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips") / "vidéo d'essai"
    return {name: write_clip(folder / name, range(36), **how) for name, how in CLIPS.items()}


@functools.cache
def reference(path):
    frames, times = decode_plainly(path)
    return frames.shape, frames[:, ::3, ::3].copy(), times


def assert_refused(backend, run, path):
    frames, error = run(read_until_error, path)
    assert not frames
    assert error.startswith(f"The video backend {backend} cannot read {path}: ")
    assert error.endswith("Use pyav, the default.")


@pytest.mark.parametrize("name", CLIPS)
def test_every_read_gives_the_numbered_frame_in_rgb(backend, run, clips, name):
    if name in REFUSED.get(backend, ()):
        assert_refused(backend, run, clips[name])
        return
    order = [35, 19, 29, 29]

    result = run(read_every_way, clips[name], order)

    assert read_indices(result["all"]) == list(range(36))
    for way in ("by_index", "by_time", "one_by_one"):
        assert read_indices(result[way]) == order, way
    assert np.abs(result["all"].astype(int) - painted_frames(36, (64, 96))).mean() < 4
    if name != "bare.h264":  # which has no clock
        times = CLIPS[name].get("times", np.arange(36) / 30)
        np.testing.assert_allclose(result["times"] - result["times"][0], times, atol=1e-3)


@pytest.mark.parametrize("name", REAL)
def test_real_videos_match_a_plain_decode(backend, run, real_data, name):
    path = real_data / "video" / name
    if name in REFUSED.get(backend, ()):
        assert_refused(backend, run, path)
        return
    shape, frames, times = reference(path)
    order = [len(frames) - 1, 7, 8]

    result = run(read_every_way, path, order, 3)

    assert len(frames) == REAL[name]
    assert (result["shape"], result["all"].dtype) == (shape, np.uint8)
    np.testing.assert_allclose(result["times"], times, atol=1e-9)
    for way in ("by_index", "by_time", "one_by_one"):
        np.testing.assert_array_equal(result[way], result["all"][order], way)
    # Each FFmpeg version interpolates 10-bit colour in its own way; brightness is not affected.
    colour_limit, luma = (4 if "10bit" in name else 0.5), np.float32([0.299, 0.587, 0.114])
    for ours, theirs in zip(result["all"], frames, strict=True):
        error = ours.astype(np.float32) - theirs
        assert np.abs(error).mean() < colour_limit
        assert np.abs(error @ luma).mean() < 1


@pytest.mark.parametrize(("turn", "mirror"), [(180, False), (270, False), (0, True), (90, True)])
def test_frames_are_upright(backend, run, tmp_path, turn, mirror):
    path = write_clip(tmp_path / "turned.mp4", range(3), turn=turn, mirror=mirror)
    if mirror and backend in ("torchcodec", "decord"):
        assert_refused(backend, run, path)
        return
    shown = np.rot90(painted_frames(3, (64, 96)), turn // 90, axes=(1, 2))

    frames = np.stack(run(read_until_error, path)[0])

    assert np.abs(frames.astype(int) - (shown[:, :, ::-1] if mirror else shown)).mean() < 4


@pytest.mark.parametrize("name", ["h264.mp4", "av1.mp4", "h264.mkv", "mjpeg.avi"])
def test_a_truncated_file_is_an_error_that_names_file_and_frame(run, clips, tmp_path, name):
    path = shutil.copy(clips[name], tmp_path / name)
    cut(path, packet=20)

    frames, error = run(read_until_error, path)

    assert not frames
    assert f"{path} is truncated or damaged: it breaks off at frame" in error


def test_damage_stops_the_stream_before_a_wrong_frame(backend, run, clips, tmp_path):
    path = shutil.copy(clips["h264.mp4"], tmp_path / "damaged.mp4")
    scramble(path, packet=20)

    frames, error = run(read_until_error, path)

    assert read_indices(frames) == list(range(len(frames)))
    assert 15 <= len(frames) <= 20
    assert f"{path}: {backend} cannot decode frame {len(frames)} of 36" in error


def test_the_second_of_two_clashing_libraries_is_refused(clips):
    require("decord")
    script = (
        "import sys, decord; from trackpolicy.datasets.video import VideoReader;"
        "VideoReader(sys.argv[1], 'torchcodec')"
    )

    child = subprocess.run(
        [sys.executable, "-c", script, clips["h264.mp4"]], capture_output=True, text=True
    )

    assert "InputError: The video backend torchcodec cannot read" in child.stderr
    assert "decord is already loaded" in child.stderr


@pytest.mark.gpu
def test_torchcodec_decodes_on_a_gpu(tmp_path):
    require("torchcodec")
    path = write_clip(tmp_path / "clip.mp4", range(20), size=(192, 384))

    with VideoReader(path, "torchcodec", device="cuda") as video:
        assert read_indices(video.frames_at([15, 2])) == [15, 2]
