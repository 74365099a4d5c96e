"""Episodes that repeat others, within a split or across splits."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from trackpolicy.tools.check.findings import ERROR, WARNING, Finding
from trackpolicy.tools.check.signals import EpisodeSignals

_REENCODED = 6  # of 255: the most that compressing again changes a frame shrunk to 8x8


class Duplicates:
    """Equal actions and states with the same pictures, which may have been encoded again."""

    def __init__(self) -> None:
        self._groups: dict[bytes, list[tuple[str, str | None]]] = defaultdict(list)  # id, split
        self._first: dict[bytes, tuple[bytes, np.ndarray]] = {}  # by motion: its group, thumbnails

    def add(self, signals: EpisodeSignals) -> None:
        arrays = [values for _, values in sorted(signals.arrays.items())]
        cameras = [camera for _, camera in sorted(signals.videos.items())]
        moves = any(np.ptp(values, axis=0).any() for values in arrays)
        if not moves and all(camera.still[1:].all() for camera in cameras):
            return  # nothing tells it from any other episode without content
        motion = hashlib.blake2b(str(len(signals.episode)).encode(), digest_size=16)
        for values in arrays:
            motion.update(values.clip(-3e38, 3e38).astype(np.float32).tobytes())
        group = motion.digest() + b"".join(camera.digest for camera in cameras)
        if moves:
            thumbnails = np.array([camera.thumbnails for camera in cameras], np.uint8)
            first, seen = self._first.setdefault(motion.digest(), (group, thumbnails))
            if seen.shape == thumbnails.shape and np.allclose(seen, thumbnails, 0, _REENCODED):
                group = first
        self._groups[group].append((signals.episode.id, signals.episode.split))

    def findings(self) -> Iterator[Finding]:
        for group in self._groups.values():
            # The copy for training is the one that stays.
            (original, home), *copies = sorted(group, key=lambda one: one[1] not in ("train", None))
            for copy, split in copies:
                if (split or "train") == (home or "train"):
                    message = f"It repeats episode {original}."
                    yield Finding("duplicate_episode", WARNING, copy, None, None, message)
                else:
                    message = f"It is in {split}, but repeats {original} of {home or 'train'}."
                    yield Finding("split_leak", ERROR, copy, None, None, message)
