"""A small store with everything that an export or a report could get wrong."""

import numpy as np

from support.footage import filmed, store_of
from support.frames import painted_frames
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.track_sets import EpisodeTracks
from trackpolicy.datasets.store.writer import StoreWriter
from trackpolicy.datasets.tracks import Segment, Tracks

FRONT, WRIST = "obs/front", "wrist"
LENGTHS = (19, 7, 1, 12)
INSTRUCTIONS = ("fold the towel", "pose l'éponge", "fold the towel", None)
SPLITS = ("train", "train", "train", "val")


def random_segment(rng, start, length, points):
    xy = rng.uniform(0, 47, (length, points, 2)).astype(np.float32)
    queries = np.column_stack([rng.integers(length, size=points), xy[0]]).astype(np.float32)
    groups = rng.choice(["grid", "moving"], points)
    return Segment(xy, rng.random((length, points)) < 0.8, start, queries, groups)


def varied_store(path):
    """Frames are painted with their step in the whole store. The wrist camera has odd sides."""
    rng = np.random.default_rng(0)
    episodes = {}
    for number, length in enumerate(LENGTHS):
        steps = sum(LENGTHS[:number]) + np.arange(length)
        marks = random_segment(rng, 0, length, 3)
        episodes[f"day {number}/run"] = filmed(
            {FRONT: painted_frames(steps), WRIST: painted_frames(steps + 100, (45, 109))},
            arrays={
                "action": rng.normal(size=(length, 3)).astype(np.float32),
                "obs/joint_pos": rng.normal(size=(length, 2)),
                "obs/gripper_pos": rng.random((length, 1), np.float32),
                "pose": rng.normal(size=(length, 2, 3)).astype(np.float32),
                "done": np.arange(length) == length - 1,
                "index": (7 * steps).astype(np.int16),
                "frame_index": np.zeros(length, np.uint8),
                "uuid": 3 * steps,
                "stage": np.array([f"stage {step}" for step in steps]),
            },
            columns={"action": ["x", "y", "grip"]},
            instruction=INSTRUCTIONS[number],
            fps=30,
            timestamps=1e9 + steps / 30 + rng.uniform(0, 0.001, length),
            split=SPLITS[number],
            metadata={"operator": {"seat": number}},
            tracks={"marks": {FRONT: [Segment.whole(Tracks(marks.xy, marks.visible), "mark")]}},
        )
    store = store_of(path, episodes)

    # Overlapping segments of unequal sizes, as re-seeding makes them.
    writer, tracked = StoreWriter(path), []
    writer.fix_track_settings("reseeded", {})
    for record in store.records:
        starts = range(0, record.length, 4)
        segments = [random_segment(rng, s, min(8, record.length - s), 2 + s % 3) for s in starts]
        tracked.append((record.start, EpisodeTracks({FRONT: segments, WRIST: segments[-1:]})))
    writer.commit_tracks(store.records[0].part, "reseeded", 0, tracked)
    return EpisodeStore(path)
