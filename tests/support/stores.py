"""Sources held in memory, and stores made from them."""

import json

import numpy as np

from support.frames import painted_frames
from trackpolicy.common.hashing import stable_hash
from trackpolicy.datasets.sources.base import Camera, EpisodeRef, Source, SourceEpisode
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.encoding import FrameEncoder
from trackpolicy.preprocess.ingest import Ingester
from trackpolicy.preprocess.prepare import Preparation


class MemorySource(Source):
    """`episodes` maps ids to episodes, or to exceptions that loading them raises."""

    format = "memory"

    def __init__(self, episodes):
        listed = isinstance(episodes, list)
        self.held = {f"e{n}": episode for n, episode in enumerate(episodes)} if listed else episodes
        self.stamps = {}
        self.loads = []

    def episodes(self):
        return [EpisodeRef(key, stable_hash(self.stamps.get(key))) for key in self.held]

    def load(self, episode_id):
        self.loads.append(episode_id)
        if isinstance(episode := self.held[episode_id], BaseException):
            raise episode
        return episode


def camera(frames, **options):
    return Camera(lambda: iter(frames), **options)


def counting_episode(length, first=0, size=(24, 48), **fields):
    """Step t shows the number first + t, which its `state` holds too. `action` is 1000 more."""
    numbers = np.arange(first, first + length)
    column = numbers[:, None].astype(np.float32)
    defaults = {
        "cameras": {"image": camera(painted_frames(numbers.tolist(), size))},
        "arrays": {
            "state": np.hstack([column, -column]),
            "action": np.hstack([column + 1000, column]),
        },
    }
    return SourceEpisode(length, **defaults | fields)


def prepare(source, path, tracker=None, name="set", location="memory", encoder=None, **options):
    """Run the preparation in this process, and return it for its manifest."""
    ingester = source and Ingester(source, encoder or FrameEncoder(), location)
    if reasons := options.pop("dropped", None):
        options["dropped"] = path.with_name(f"{path.name}.dropped.json")
        options["dropped"].write_text(json.dumps(reasons))
    preparation = Preparation(path, ingester, tracker, name if tracker else None, **options)
    preparation.run()
    return preparation


def ingest(source, path, **options):
    """`source` may be a list of episodes."""
    prepare(MemorySource(source) if isinstance(source, list) else source, path, **options)
    return EpisodeStore(path)


def contents(path):
    """All that a store gives back, in a form that `==` compares."""
    return [
        {
            "facts": (e.id, len(e), e.instruction, e.fps, e.metadata),
            "frames": {name: e.frames(name).tobytes() for name in e.cameras},
            "arrays": {key: e.array(key).tobytes() for key in e.keys},
            "tracks": {
                (name, cam): [
                    (s.start, s.xy.tobytes(), s.visible.tobytes()) for s in e.segments(cam, name)
                ]
                for name in e.track_sets
                for cam in e.cameras
            },
        }
        for e in EpisodeStore(path)
    ]
