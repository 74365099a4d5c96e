"""A source's episodes by their content, for exclusions to follow."""

from functools import cache, partial
from itertools import islice

from trackpolicy.datasets.exclusions import Listing
from trackpolicy.datasets.identity import FIRST_FRAMES, recording_key
from trackpolicy.datasets.sources.base import Source


def listing_of(source: Source) -> Listing:
    """Of the files' own reader, so that no mapping or option changes it."""
    while isinstance(inner := getattr(source, "source", None), Source):
        source = inner
    refs = source.episodes()
    stamps, lengths = {r.id: r.stamp for r in refs}, {r.id: r.length for r in refs}
    return Listing(source.format, stamps, cache(partial(key_in, source)), lengths)


def key_in(source: Source, episode_id: str) -> str:
    """Empty if the episode cannot be read."""
    try:
        episode = source.load(episode_id)
        cameras = (episode.cameras[name] for name in sorted(episode.cameras))
        frames = (frame for each in cameras for frame in islice(each.frames(), FIRST_FRAMES))
        return recording_key(episode.length, episode.arrays, episode.arrays.__getitem__, frames)
    except Exception:  # whoever reads it in earnest reports that
        return ""
