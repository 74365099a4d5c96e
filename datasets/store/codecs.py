"""The ways of coding a camera's frames in a part. Each is one class, listed in `CODECS`."""

import itertools
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import simplejpeg
from numcodecs import blosc

from trackpolicy.datasets.images import Size, decode_jpeg
from trackpolicy.datasets.store import h264, layout

blosc.use_threads = False  # its global thread pool does not survive a fork

_BLOSC = {"cname": "lz4", "clevel": 5, "shuffle": "noshuffle", "typesize": 1, "blocksize": 0}
_BLOSC_SIZES = struct.Struct("<4xI4xI")


class FrameCodec(ABC):
    """One camera's folder, whose `data` file holds `rows` encoded frames end to end."""

    data: layout.ArrayFile

    def __init__(self, path: Path, size: Size, rows: int = 0) -> None:
        self.path, self.size, self.rows = path, size, rows
        self.shape = (*size, 3)

    @staticmethod
    @abstractmethod
    def encoder(size: Size, quality: int) -> Callable[[np.ndarray], bytes]:
        """For one episode's frames, uint8 RGB (H, W, 3), in order. `quality` is JPEG's."""

    @abstractmethod
    def finish(self, offsets: np.ndarray) -> None:
        """Make Zarr arrays of `data`, given the K + 1 byte offsets around its K frames."""

    @abstractmethod
    def _bounds(self, first: int, count: int) -> Sequence[int]:
        """The byte offsets around `count` frames in a row."""

    @abstractmethod
    def _decode(self, encoded: bytes, out: np.ndarray) -> bool:
        """Fill `out` (H, W, 3). False if the frame has another size."""

    def read(self, rows: Sequence[int], out: np.ndarray | None = None) -> np.ndarray:
        """uint8 (T, H, W, 3): the frames of any `rows`, in `out` if it is given."""
        if out is None:
            if len(rows) > 1:  # memory for all is taken once one frame has borne out the size
                self.read(rows[:1])
            out = np.empty((len(rows), *self.shape), np.uint8)
        return self._fill(rows, out)

    def _fill(self, rows: Sequence[int], out: np.ndarray) -> np.ndarray:
        first, fetched = 0, list[bytes]()
        for number, row in enumerate(rows):
            if number and row == rows[number - 1]:
                out[number] = out[number - 1]
                continue
            if not 0 <= row - first < len(fetched):  # neighbouring rows are fetched together
                count = 1
                while number + count < len(rows) and rows[number + count] == row + count:
                    count += 1
                first, fetched = row, self.encoded(row, count)
            try:
                if not self._decode(fetched[row - first], out[number]):
                    raise ValueError("it has the wrong size")
            except (ValueError, RuntimeError, struct.error) as error:
                raise layout.damaged(self.data.path, f"frame {row}: {error}") from error
        return out

    def encoded(self, first: int, count: int = 1) -> list[bytes]:
        """The stored bytes of `count` frames in a row, in two reads."""
        bounds = self._bounds(first, count)
        start = bounds[0]
        data = self.data.bytes_at(start, bounds[-1] - start)
        return [data[a - start : b - start] for a, b in itertools.pairwise(bounds)]

    def delimited(self, row: int) -> bytes:
        """One frame's bytes, known to begin where it does. A digest of all frames cannot tell."""
        return self.encoded(row)[0]


class JpegCodec(FrameCodec):
    """A JPEG for each frame in the array `bytes`, found through the array `offsets`."""

    _starts: tuple[bytes, ...] = (b"\xff\xd8",)

    def __init__(self, path: Path, size: Size, rows: int = 0) -> None:
        super().__init__(path, size, rows)
        self.data = layout.ArrayFile(path / "bytes", "uint8")
        self._offsets = layout.ArrayFile(path / "offsets", "int64")

    @staticmethod
    def encoder(size: Size, quality: int) -> Callable[[np.ndarray], bytes]:
        return lambda frame: simplejpeg.encode_jpeg(frame, quality, "RGB", "420")

    def finish(self, offsets: np.ndarray) -> None:
        layout.finish_array(self.data.path.parent, self.data.dtype, (int(offsets[-1]),))
        layout.write_array(self._offsets.path.parent, offsets)

    def delimited(self, row: int) -> bytes:
        if not (encoded := super().delimited(row)).startswith(self._starts):
            raise layout.damaged(self._offsets.path, f"no picture begins at frame {row}")
        return encoded

    def _bounds(self, first: int, count: int) -> Sequence[int]:
        return struct.unpack(f"<{count + 1}Q", self._offsets.bytes_at(8 * first, 8 * (count + 1)))

    def _decode(self, encoded: bytes, out: np.ndarray) -> bool:
        return decode_jpeg(encoded, out).shape == self.shape


class VideoCodec(JpegCodec):
    """The same two arrays, with a packet of H.264 for each frame."""

    _starts = (h264.START,)

    @staticmethod
    def encoder(size: Size, quality: int) -> Callable[[np.ndarray], bytes]:
        return h264.Encoder(size)

    def _fill(self, rows: Sequence[int], out: np.ndarray) -> np.ndarray:
        decoded, frame = -h264.GROUP - 1, None
        for number, row in enumerate(rows):
            goes_on = decoded <= row < decoded + h264.GROUP
            first = decoded + 1 if goes_on else max(0, row - h264.GROUP + 1)
            packets = self.encoded(first, row + 1 - first) if row != decoded else []
            keyframes = [n for n, packet in enumerate(packets) if h264.is_keyframe(packet)]
            try:
                if not (keyframes or goes_on):
                    raise ValueError("no keyframe comes before it")
                for packet in packets[max(keyframes, default=0) :]:
                    frame = h264.decode(packet)
                h264.to_rgb(frame, out[number])
            except ValueError as error:
                raise layout.damaged(self.data.path, f"frame {row}: {error}") from error
            decoded = row
        return out


class LosslessCodec(FrameCodec):
    """The array `frames`: one Zarr shard, with a Blosc chunk for each frame."""

    def __init__(self, path: Path, size: Size, rows: int = 0) -> None:
        super().__init__(path, size, rows)
        self.data = layout.ArrayFile(path / "frames", "uint8", self.shape)

    @staticmethod
    def encoder(size: Size, quality: int) -> Callable[[np.ndarray], bytes]:
        return lambda frame: blosc.compress(frame, b"lz4", _BLOSC["clevel"], blosc.NOSHUFFLE)

    def finish(self, offsets: np.ndarray) -> None:
        with self.data.path.open("ab") as file:
            file.write(layout.shard_index(offsets))
        chunks = [layout.RAW, {"name": "blosc", "configuration": _BLOSC}]
        shard = layout.sharding((1, *self.shape), chunks)
        layout.declare_array(self.data.path.parent, "uint8", (len(offsets) - 1, *self.shape), shard)

    @cached_property
    def _index(self) -> int:
        """Where the shard's index begins. In a cut file it would give other rows' frames."""
        offset, size = struct.unpack("<2Q", self.data.bytes_at(-16, 16))
        if offset + size + 16 * self.rows != self.data.size:
            cause = f"it does not end in an index of {self.rows} frames"
            raise layout.damaged(self.data.path, cause)
        return offset + size

    def _bounds(self, first: int, count: int) -> Sequence[int]:
        index = self.data.bytes_at(self._index + 16 * first, 16 * count)
        pairs = struct.unpack(f"<{2 * count}Q", index)
        return (*pairs[::2], pairs[-2] + pairs[-1])

    def _decode(self, encoded: bytes, out: np.ndarray) -> bool:
        # Blosc trusts the two sizes in its header.
        if fits := _BLOSC_SIZES.unpack_from(encoded) == (out.size, len(encoded)):
            blosc.decompress(encoded, out)
        return fits


CODECS: dict[str, type[FrameCodec]] = {
    "lossless": LosslessCodec,
    "jpeg": JpegCodec,
    "video": VideoCodec,
}
