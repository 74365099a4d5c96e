"""Clips whose true tracks are known, and stores that hold them."""

from contextlib import suppress

import cv2
import numpy as np

from trackpolicy.datasets.errors import SkipEpisode
from trackpolicy.datasets.sources.base import Camera, SourceEpisode
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.copies import StoredCopies
from trackpolicy.datasets.store.encoding import FrameEncoder
from trackpolicy.datasets.store.index import Record
from trackpolicy.datasets.store.part_writer import PartBuilder
from trackpolicy.datasets.store.track_sets import EpisodeTracks
from trackpolicy.datasets.store.writer import StoreWriter


def texture(height, width, seed=0):
    noise = np.random.default_rng(seed).normal(size=(height, width, 3)).astype(np.float32)
    blurred = cv2.GaussianBlur(noise, (0, 0), 1.5)
    return np.clip(128 + 45 * blurred / blurred.std(), 0, 255).astype(np.uint8)


def sliding_square(length=12, size=(64, 96), speed=2):
    """A 20-pixel square that starts at (10, 20) and moves right over a still background."""
    frames = np.repeat(texture(*size)[None], length, axis=0) // 2
    square = 127 + texture(20, 20, seed=1) // 2
    for step, frame in enumerate(frames):
        left = 10 + speed * step
        frame[20:40, left : left + 20] = square
    return frames


def on_square(xy, margin=0):
    """Which of the points `xy` lie on the sliding square in the first frame."""
    return (np.abs(xy - (19.5, 29.5)) <= 10 + margin).all(axis=-1)


def filmed(cameras, **fields):
    """A source episode of `cameras`, which maps names to frames."""
    streams = {name: Camera(clip.__iter__) for name, clip in cameras.items()}
    return SourceEpisode(len(next(iter(cameras.values()))), streams, **fields)


def first_kept(source, count):
    """The first `count` episodes that `source` does not skip, by id."""
    episodes = {}
    for ref in source.episodes():
        if len(episodes) < count:
            with suppress(SkipEpisode):
                episodes[ref.id] = source.load(ref.id)
    return episodes


def store_of(path, episodes):
    """A lossless store of `episodes`, which maps ids to source episodes."""
    writer = StoreWriter(path)
    with writer.draft() as folder:
        builder = PartBuilder(folder, FrameEncoder("lossless"), StoredCopies(folder, []))
        for position, (episode_id, episode) in enumerate(episodes.items()):
            builder.add(Record(episode_id, position, "stamp"), episode)
        for draft in builder.drafts:
            writer.commit_part(draft)
    return EpisodeStore(path)


def with_tracks(store, name, episode_tracker, failing=()):
    """`store`, opened again after tracking all its episodes but those whose id is `failing`."""
    writer, parts = StoreWriter(store.path), {}
    writer.fix_track_settings(name, episode_tracker.settings())
    for record, episode in zip(store.records, store, strict=True):
        fails = episode.id in failing
        tracks = EpisodeTracks(failure="x") if fails else EpisodeTracks(*episode_tracker(episode))
        parts.setdefault(record.part, []).append((record.start, tracks))
    for part, episodes in parts.items():
        writer.commit_tracks(part, name, 0, episodes)
    return EpisodeStore(store.path)
