"""The fingerprints of an episode's stored content and of its track sets."""

import hashlib
from collections.abc import Iterable

import numpy as np

from trackpolicy.common.hashing import stable_hash
from trackpolicy.datasets.spec.schema import Schema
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


def tracks_digest(cameras: dict[str, list[Segment]]) -> str:
    """Of one episode's segments in one set. Sets are added later, so each has its own."""
    digest = hashlib.sha256()
    for camera in sorted(cameras):
        for segment in cameras[camera]:
            groups = [str(group) for group in segment.groups]
            digest.update(stable_hash(camera, int(segment.start), len(segment), groups).encode())
            for values in (segment.xy, segment.queries):
                digest.update(np.asarray(values, np.float32).tobytes())
            digest.update(np.asarray(segment.visible, bool).tobytes())
            if segment.confidence is not None:
                digest.update(np.asarray(segment.confidence, np.float32).tobytes())
    return digest.hexdigest()[:16]
