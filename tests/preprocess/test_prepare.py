import json
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import simplejpeg

from support.frames import painted_frames, read_indices
from support.stores import MemorySource, camera, contents, counting_episode, prepare
from support.trackers import drifting
from trackpolicy.datasets.errors import InputError, SkipEpisode
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.encoding import FrameEncoder
from trackpolicy.datasets.store.writer import StoreWriter
from trackpolicy.preprocess.plan import Shard, block_size

SHARED_PART = 66  # enough episodes for four to share each part


def source_of(count):
    return MemorySource([counting_episode(3, 10 * n) for n in range(count)])


def firsts(path):
    return [read_indices(episode.frames("image"))[0] for episode in EpisodeStore(path)]


def files(path):
    return {file: file.stat().st_mtime_ns for file in path.rglob("*") if file.is_file()}


def test_a_second_run_does_nothing(tmp_path):
    prepare(source_of(3), tmp_path, drifting())
    before, source, tracker = files(tmp_path), source_of(3), drifting()

    prepare(source, tmp_path, tracker)

    assert source.loads == [] and tracker.tracker.clips == [] and files(tmp_path) == before


def test_new_episodes_take_their_place_in_the_order(tmp_path):
    source, tracker = source_of(2), drifting()
    prepare(source, tmp_path, tracker)
    before = files(tmp_path / "parts")
    source.held = {"e0": source.held["e0"], "new": counting_episode(3, 5), "e1": source.held["e1"]}

    prepare(source, tmp_path, tracker)
    (tmp_path / "index/zarr.json").unlink()

    assert firsts(tmp_path) == [0, 5, 10] and tracker.tracker.clips == [0, 10, 5]
    assert before.items() <= files(tmp_path / "parts").items()


def test_a_changed_episode_supersedes_its_copy_and_a_touched_one_stays(tmp_path):
    source, tracker = source_of(2), drifting()
    prepare(source, tmp_path, tracker)
    source.held["e1"], source.stamps = counting_episode(5, 77), {"e0": "touched", "e1": "changed"}

    prepare(source, tmp_path, tracker)

    assert firsts(tmp_path) == [0, 77] and tracker.tracker.clips == [0, 10, 77]
    assert len(EpisodeStore(tmp_path)[1].tracks("image")) == 5


def test_a_skip_is_judged_again_and_a_readmitted_episode_keeps_its_tracks(tmp_path):
    source, tracker = source_of(2), drifting()
    prepare(source, tmp_path, tracker)
    kept = source.held["e0"]

    source.held["e0"], source.stamps["e0"] = SkipEpisode("too short"), "strict"
    manifest = prepare(source, tmp_path, tracker).manifest
    assert firsts(tmp_path) == [10] and manifest["counts_by_reason"] == {"skipped: too short": 1}

    source.held["e0"], source.stamps["e0"] = kept, "lenient"
    prepare(source, tmp_path, tracker)
    assert firsts(tmp_path) == [0, 10] and tracker.tracker.clips == [0, 10]


def test_the_sources_exclusions_are_honoured_and_can_be_undone(tmp_path):
    prepare(source_of(3), tmp_path, dropped={"e0": "bad"})
    assert firsts(tmp_path) == [10, 20]
    prepare(source_of(3), tmp_path, dropped={"e2": "bad"})
    assert firsts(tmp_path) == [0, 10]


def breaks_off():
    yield from painted_frames(2, (24, 48))
    raise InputError("clip.mp4 ends at frame 2")


def nan_actions():
    episode = counting_episode(3)
    episode.arrays["action"][1, 0] = np.nan
    return episode


def with_frames(frames):
    return counting_episode(3, cameras={"image": camera(frames)})


JPEG = simplejpeg.encode_jpeg(np.random.default_rng(0).integers(0, 255, (24, 48, 3), np.uint8))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: with_frames(breaks_off()), "clip.mp4 ends at frame 2"),
        (lambda: with_frames(painted_frames(2, (24, 48))), "has 2 entries, but the episode has 3"),
        (lambda: with_frames([JPEG, JPEG, JPEG[:-200]]), "Frame 2 of camera 'image' is a damaged"),
        (lambda: with_frames([*painted_frames(2, (24, 48)), *painted_frames(1)]), "has size"),
        (nan_actions, "NaN or infinite at step 1"),
        (lambda: KeyError("odd"), "KeyError: 'odd'"),
    ],
)
def test_a_bad_episode_is_listed_and_its_neighbours_are_unharmed(tmp_path, make, message):
    source = MemorySource([counting_episode(3, 10 * n) for n in range(34)])  # two to a part
    source.held["e2"] = make()

    prepare(source, tmp_path)

    entry = json.loads((tmp_path / "reports/manifest.json").read_text())["episodes"][2]
    assert entry["outcome"] == "failed" and message in entry["detail"]
    assert firsts(tmp_path) == [10 * n for n in range(34) if n != 2]
    source.held["e2"] = counting_episode(3, 20)
    assert prepare(source, tmp_path).manifest["counts"] == {"stored": 34}


def test_a_tracking_failure_is_listed_and_tried_again_alone(tmp_path):
    manifest = prepare(
        source_of(SHARED_PART), tmp_path, drifting(errors={10: MemoryError("too long")})
    ).manifest

    assert manifest["counts_by_reason"] == {"failed: tracking": 1}
    assert len(EpisodeStore(tmp_path)[2].tracks("image")) == 3
    with pytest.raises(InputError, match="MemoryError: too long"):
        EpisodeStore(tmp_path)[1].tracks("image")

    tracker = drifting()
    assert prepare(source_of(SHARED_PART), tmp_path, tracker).manifest["counts"]["failed"] == 0
    assert tracker.tracker.clips == [10] and len(EpisodeStore(tmp_path)[1].tracks("image")) == 3


def test_an_interruption_within_a_part_loses_no_tracked_episode(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        prepare(source_of(SHARED_PART), tmp_path, drifting(errors={20: KeyboardInterrupt()}))
    assert len(EpisodeStore(tmp_path)) in (4, 8)  # the next part is read meanwhile
    tracker = drifting()

    prepare(source_of(SHARED_PART), tmp_path, tracker)

    assert tracker.tracker.clips == [10 * n for n in range(2, SHARED_PART)]
    assert all(episode.track_sets == ["set"] for episode in EpisodeStore(tmp_path))
    assert [path.name for path in (tmp_path / "staging").iterdir()] == ["zarr.json"]


def test_shards_fill_one_store_in_any_order(tmp_path):
    prepare(source_of(7), tmp_path / "whole", drifting())

    first = prepare(source_of(7), tmp_path / "shared", drifting(), shard=Shard(1, 2)).manifest
    last = prepare(source_of(7), tmp_path / "shared", drifting(), shard=Shard(0, 2)).manifest

    assert first["counts"] == {"stored": 3, "pending": 4}
    assert {rank: counts["tracked"] for rank, counts in last["counts_by_rank"].items()} == {
        "shard 1, rank 0": 3,
        "shard 0, rank 0": 4,
    }
    assert contents(tmp_path / "shared") == contents(tmp_path / "whole")


def test_other_settings_never_mix_into_a_store_or_a_track_set(tmp_path):
    prepare(source_of(2), tmp_path, drifting(speed=1))
    before = contents(tmp_path)

    with pytest.raises(InputError, match=r"tracker.speed was 1, now 2.*tracks.name"):
        prepare(source_of(3), tmp_path, drifting(speed=2))
    with pytest.raises(InputError, match="codec was auto, now jpeg"):
        prepare(source_of(3), tmp_path, encoder=FrameEncoder("jpeg"))
    assert contents(tmp_path) == before


def test_a_set_with_no_tracks_does_not_keep_its_name(tmp_path):
    prepare(source_of(1), tmp_path, drifting(speed=1, errors={0: ValueError()}))
    assert prepare(source_of(1), tmp_path, drifting(speed=2)).manifest["counts"] == {"stored": 1}


def test_a_moved_source_is_recognised_and_another_is_refused(tmp_path):
    prepare(source_of(2), tmp_path, location="/here")
    moved, other = source_of(2), MemorySource([counting_episode(3, 500)])
    moved.stamps = other.stamps = {"e0": "copied", "e1": "copied"}

    with pytest.raises(InputError, match="made from /here, and /other holds other episodes"):
        prepare(other, tmp_path, location="/other")
    prepare(moved, tmp_path, location="/there")

    assert firsts(tmp_path) == [0, 10]


@pytest.mark.parametrize("reaped", [True, False])
def test_only_a_dead_runs_drafts_are_removed(tmp_path, reaped):
    prepare(source_of(1), tmp_path)
    with (
        subprocess.Popen([sys.executable, "-c", ""]) as dead,
        StoreWriter(tmp_path).draft() as live,
    ):
        while psutil.Process(dead.pid).status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.005)
        if reaped:
            dead.wait()
        kind, host, _, suffix = live.name.split("+")
        abandoned = live.with_name("+".join([kind, host, str(dead.pid), suffix]))
        abandoned.mkdir()

        prepare(source_of(1), tmp_path)

        assert live.exists() and not abandoned.exists()


def test_all_of_droid_fits_in_few_parts_and_a_small_source_in_many():
    assert 95_658 / block_size(95_658) < 800
    assert block_size(8) == 1 and 206 / block_size(206) > 16


def test_a_reader_whose_ids_are_numbers_is_refused_before_a_store_is_made(tmp_path):
    with pytest.raises(InputError, match="id and stamp must be strings"):
        prepare(MemorySource({7: counting_episode(3)}), tmp_path / "store")
    assert not (tmp_path / "store").exists()


def test_an_exclusion_needs_no_text_for_a_reason(tmp_path):
    prepare(source_of(3), tmp_path / "store", dropped={"e0": None, "e1": True})
    assert firsts(tmp_path / "store") == [20]


def test_the_next_episode_is_read_while_this_one_is_tracked(tmp_path):
    source, tracker = source_of(3), drifting()
    track = tracker.tracker.track

    def track_once_the_next_is_read(frames, queries):
        deadline = time.monotonic() + 30
        while len(set(source.loads)) < min(3, len(tracker.tracker.clips) + 2):
            assert time.monotonic() < deadline
            time.sleep(0.001)
        return track(frames, queries)

    tracker.tracker.track = track_once_the_next_is_read
    prepare(source, tmp_path, tracker)
    assert tracker.tracker.clips == [0, 10, 20]


def test_the_summary_says_how_many_points_are_lost(tmp_path, caplog):
    caplog.set_level("INFO", "trackpolicy")
    prepare(source_of(1), tmp_path, drifting(speed=100))
    assert "image: 67% of the points are hidden or lost. If the camera moves" in caplog.text
