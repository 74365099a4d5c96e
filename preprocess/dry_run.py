"""What ingest would do, told without writing anything."""

import itertools
from collections import Counter
from typing import Any

import numpy as np
from tqdm import tqdm

from trackpolicy.common.errors import describe
from trackpolicy.datasets.errors import SkipEpisode
from trackpolicy.datasets.sources.base import SourceEpisode
from trackpolicy.datasets.sources.mapping.source import MappingError
from trackpolicy.datasets.sources.remote_folder import RemoteError
from trackpolicy.datasets.store.encoding import FrameEncoder
from trackpolicy.preprocess.ingest import Ingester

_MAX_EPISODES = 500  # a larger source is judged on an even sample
_MEASURED_EPISODES = 5
_MEASURED_FRAMES = 8


def dry_run(ingester: Ingester, mapping: dict[str, Any], excluded: set[str]) -> str:
    """The format, the mapping, how many episodes would be kept, and the disk that they need."""
    listing = ingester.listing()
    sample = np.unique(np.linspace(0, len(listing) - 1, _MAX_EPISODES).round().astype(int))
    outcomes: Counter[str] = Counter()
    layouts: dict[str, None] = {}
    step_bytes: list[float] = []
    steps = 0
    for position in tqdm(sample, "Looking", unit="episode", leave=False, disable=None):
        try:
            if listing[position].id in excluded:
                raise SkipEpisode("excluded")
            episode = ingester.source.load(listing[position].id)
            if len(step_bytes) < _MEASURED_EPISODES:
                lines, size = _measure(episode, ingester.encoder)
                layouts |= dict.fromkeys(lines)
                step_bytes.append(size)
            outcomes["kept"] += 1
            steps += episode.length
        except SkipEpisode as skip:
            outcomes[f"skipped: {skip.reason}"] += 1
        except (MappingError, RemoteError):
            raise
        except Exception as error:
            outcomes[f"failed: {describe(error)}"] += 1

    scale = len(listing) / len(sample)
    about = "" if scale == 1 else "about "
    disk = np.mean(step_bytes) * steps * scale if step_bytes else 0
    kept = outcomes.pop("kept", 0)
    return "\n".join(
        [
            f"Source:   {ingester.location}",
            f"Format:   {ingester.source.format}",
            f"Mapping:  {_without_blanks(mapping) or 'everything is kept as it is'}",
            *layouts,
            f"Episodes: {about}{round(kept * scale):,} of {len(listing):,} kept, "
            f"{about}{round(steps * scale):,} steps",
            *(f"  {about}{round(n * scale):,} {why}" for why, n in outcomes.most_common(10)),
            f"Disk:     about {tqdm.format_sizeof(disk, 'B')}, "
            "and 9 bytes for each tracked point in each frame",
        ]
    )


def _measure(episode: SourceEpisode, encoder: FrameEncoder) -> tuple[list[str], float]:
    """A line for each camera and array, and the stored bytes of one step."""
    lines, size = [], 0.0
    for name, camera in episode.cameras.items():
        schema, frames = encoder.encode(name, camera)
        size += float(np.mean([len(frame) for frame in itertools.islice(frames, _MEASURED_FRAMES)]))
        lines.append(f"  camera {name}: {schema.size[0]}x{schema.size[1]}, {schema.codec}")
    for key, values in episode.arrays.items():
        size += values.nbytes / episode.length
        kind = "text" if values.dtype.kind in "UO" else values.dtype
        lines.append(f"  array  {key}: {kind} {values.shape[1:]}")
    return lines, size


def _without_blanks(tree: dict[str, Any]) -> dict[str, Any]:
    pruned = {key: _without_blanks(v) if isinstance(v, dict) else v for key, v in tree.items()}
    return {key: value for key, value in pruned.items() if value not in (None, {})}
