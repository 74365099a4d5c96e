import multiprocessing
import pickle
import re
import shutil
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.clips import packet_spans, scramble, write_clip
from support.frames import read_indices
from support.video_jobs import read_until_error
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.video import VideoReader, align_to_steps, probe


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("video") / "clip.mp4", range(45))


def test_the_probe(clip):
    info = probe(clip)

    assert (info.codec, info.fps, info.size, len(info)) == ("h264", 30, (64, 96), 45)
    np.testing.assert_allclose(info.times, np.arange(45) / 30)
    assert info.keyframes.tolist() == [0, 10, 20, 30, 40]


def test_a_tag_that_is_not_utf_8_does_no_harm(clip, tmp_path):
    head, _, rest = clip.read_bytes().partition(b"VideoHandler")
    (tmp_path / "latin.mp4").write_bytes(head + "VidéoHandler".encode("latin-1") + rest)

    with VideoReader(tmp_path / "latin.mp4") as video:
        assert read_indices(video.frames_at(range(45))) == list(range(45))


def test_a_rewritten_file_is_probed_again(tmp_path):
    assert len(probe(write_clip(tmp_path / "clip.mp4", range(5)))) == 5
    assert len(probe(write_clip(tmp_path / "clip.mp4", range(7)))) == 7


@given(st.lists(st.lists(st.integers(-45, 44), max_size=6), max_size=3))
def test_any_series_of_requests(clip, requests):
    with VideoReader(clip) as video:
        for indices in requests:
            frames = video.frames_at(indices)
            assert frames.shape == (len(indices), 64, 96, 3)
            assert read_indices(frames) == [index % 45 for index in indices]


def test_a_stream_survives_other_reads_in_between(clip):
    with VideoReader(clip) as video:
        pairs = [read_indices([frame, *video.frames_at([7])]) for frame in video]

    assert pairs == [[index, 7] for index in range(45)]


def test_a_late_frame_is_read_without_decoding_from_the_start(clip, tmp_path):
    path = shutil.copy(clip, tmp_path / "clip.mp4")
    scramble(path, packet=15)

    with VideoReader(path) as video:
        assert read_indices(video.frames_at([33, 2])) == [33, 2]
        with pytest.raises(InputError, match="frame 18"):
            video.frames_at([18])
        assert read_indices(video.frames_at([21])) == [21]


def test_requests_that_name_no_frame(clip):
    with VideoReader(clip) as video:
        with pytest.raises(IndexError, match="no frame 45"):
            video.frames_at([0, 45])
        with pytest.raises(TypeError, match="whole numbers"):
            video.frames_at([0.5])
        for time, tolerance in [(1.5, None), (-0.1, None), (np.nan, None), (0.11, 0.001)]:
            with pytest.raises(InputError, match="no frame within"):
                video.frames_at_times([0, time], tolerance)
        assert read_indices(video.frames_at_times([0.11, 0.12, 1.48])) == [3, 4, 44]


def test_float32_times_far_into_a_file(tmp_path):
    times = 10_000 + np.arange(20) * 0.033
    path = write_clip(tmp_path / "late.mp4", range(20), times=times)
    assert np.abs(np.float32(times) - times).max() > 1e-4

    with VideoReader(path) as video:
        assert read_indices(video.frames_at_times(np.float32(times), 1e-4)) == list(range(20))


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv", "clip.avi"])
def test_no_cut_goes_unnoticed_and_what_is_left_is_right(tmp_path, name):
    path = write_clip(tmp_path / name, range(24), codec="mjpeg" if "avi" in name else "libx264")
    content = path.read_bytes()

    for packet, (start, size) in enumerate(packet_spans(path)):
        for end in (start, start + size // 2):
            path.write_bytes(content[:end])
            with pytest.raises(InputError, match=rf"{name}.* frame \d+"):
                VideoReader(path)
            if packet > 4:
                with VideoReader(path, allow_truncated=True) as video:
                    assert read_indices(video) == list(range(len(video)))
                    assert packet - 4 <= len(video) <= packet


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv"])
def test_a_hole_in_a_file_never_renumbers_the_frames_after_it(tmp_path, name):
    path = write_clip(tmp_path / name, range(60))
    content, spans = path.read_bytes(), packet_spans(path)

    for packet in (0, 13, 25):
        start, stop = spans[packet][0], spans[packet + 4][0]
        path.write_bytes(content[:start] + bytes(stop - start) + content[stop:])
        frames, error = read_until_error("pyav", path)

        assert read_indices(frames) == list(range(len(frames)))
        assert name in error


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<html>Not found</html>", "not a video"),
        (b"ffconcat version 1.0\nfile other.mp4\n", "not a video"),
        (b"YUV4MPEG2 W16000 H16000 F30:1 C420\nFRAME\n", "frame 0|8192x8192"),
    ],
)
def test_files_that_are_not_videos(clip, tmp_path, content, cause):
    shutil.copy(clip, tmp_path / "other.mp4")
    (tmp_path / "bad.mp4").write_bytes(content)

    with pytest.raises(InputError, match=cause):
        VideoReader(tmp_path / "bad.mp4")


def test_misspelt_names(clip):
    with pytest.raises(InputError, match="pyav, torchcodec, decord, opencv, ffmpeg"):
        VideoReader(clip, backend="opencv2")
    with pytest.raises(InputError, match="no option 'thread'"):
        VideoReader(clip, thread=2)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise OSError('libavutil.so.58: cannot open')", "OSError: libavutil.so.58: cannot open"),
        ("import a_missing_dependency", "No module named 'a_missing_dependency'"),
        ("raise ModuleNotFoundError(name='decord')", "pip install '.[decord]'"),
    ],
)
def test_a_library_that_fails_to_import_shows_why(clip, tmp_path, monkeypatch, source, cause):
    (tmp_path / "decord.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    for library in ("decord", "torchcodec"):
        monkeypatch.delitem(sys.modules, library, raising=False)

    with pytest.raises(InputError, match=f"decord cannot read .*{re.escape(cause)}.*Use pyav"):
        VideoReader(clip, "decord")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_reader_in_use_can_be_forked_and_pickled(clip):
    def child():
        with video:
            sys.exit(read_indices(video.frames_at([4, 30])) != [4, 30])

    with VideoReader(clip, threads=2) as video:
        video.frames_at([3])
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
        process.join(60)

        assert process.exitcode == 0
        assert read_indices(pickle.loads(pickle.dumps(video)).frames_at([44])) == [44]
        assert read_indices(video.frames_at([4, 30])) == [4, 30]


def test_alignment_with_dropped_frames():
    frames = list(zip([0, 0.03, 0.1, 0.35, 0.4], range(5), strict=True))

    assert list(align_to_steps(frames, 0.1)) == [0, 2, 3, 3, 4]
    assert list(align_to_steps(frames, 0.1, steps=2, start=0.1)) == [2, 3]
    assert list(align_to_steps(frames, 0.1, steps=15)) == [0, 2, 3, 3] + [4] * 11
    with pytest.raises(InputError, match="only 5 of 16 steps"):
        list(align_to_steps(frames, 0.1, steps=16))


@given(st.sets(st.integers(0, 400), min_size=1, max_size=30), st.integers(1, 40))
def test_a_step_takes_the_first_frame_from_its_start_on(ticks, step):
    frames = ((tick / 90, tick) for tick in sorted(ticks))
    starts = range(0, max(ticks) + 1, step)

    assert list(align_to_steps(frames, step / 90)) == [
        min(tick for tick in ticks if tick >= start) for start in starts
    ]
