"""The fingerprint of an episode's stored content."""

import hashlib
from collections.abc import Iterable

import numpy as np

from trackpolicy.datasets.hashing import stable_hash
from trackpolicy.datasets.store.schema import Schema
from trackpolicy.datasets.tracks import Segment


class Digest:
    """Fed in one order by the writer and the verifier: arrays, times, known tracks, frames."""

    def __init__(self, schema: Schema, *facts: object) -> None:
        self._hash = hashlib.sha256(stable_hash(schema.fingerprint, facts).encode())

    def add_arrays(self, arrays: Iterable[np.ndarray]) -> None:
        for array in arrays:
            is_text = array.dtype.kind == "U"
            self._hash.update(stable_hash(array.tolist()).encode() if is_text else array.tobytes())

    def add_tracks(self, cameras: dict[str, list[Segment]]) -> None:
        for camera in sorted(cameras):
            for segment in cameras[camera]:
                self.add_arrays([segment.xy.astype(np.float32), segment.visible.astype(bool)])

    def add_frame(self, encoded: bytes) -> bytes:
        self._hash.update(encoded)
        return encoded

    def text(self) -> str:
        return self._hash.hexdigest()[:16]
