"""TFRecord framing: a length, its checksum, a payload and its checksum, over and over."""

import os
import struct
from pathlib import Path
from typing import BinaryIO

import google_crc32c

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.sources.mirror import fetched, peek

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
FRAMING_BYTES = _HEADER.size + _FOOTER.size


def checksum(content: bytes) -> int:
    """CRC-32C, rotated and offset as the format asks."""
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


class RecordFile:
    """Reads records by number. It steps over the others, and remembers where they began."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offsets = [0]

    def read(self, number: int) -> bytes:
        """The payload of record `number`, counted from 0 and verified."""
        # Unbuffered, so that stepping over a record reads its header and nothing more.
        with fetched(self.path).open("rb", buffering=0) as file:
            while len(self._offsets) <= number:
                self._enter(file, len(self._offsets) - 1)
            payload = _read_exactly(file, self._enter(file, number))
            if file.read(_FOOTER.size) != _FOOTER.pack(checksum(payload)):
                raise self._damaged(f"record {number} fails its checksum")
        return payload

    def count(self) -> int:
        """The number of records, from their headers alone."""
        with peek(self.path) or self.path.open("rb", buffering=0) as file:
            while self._offsets[-1] < file.seek(0, os.SEEK_END):
                self._enter(file, len(self._offsets) - 1)
        return len(self._offsets) - 1

    def ends_after(self, number: int) -> bool:
        """Whether nothing follows record `number`, which has been read."""
        return self._offsets[number + 1] == self.path.stat().st_size

    def _enter(self, file: BinaryIO, number: int) -> int:
        """Move to the payload of a record whose offset is known, and return its length."""
        size = file.seek(0, os.SEEK_END)
        start = file.seek(self._offsets[number])
        header = file.read(_HEADER.size)
        if len(header) < _HEADER.size:
            raise self._damaged(f"it is cut short after {size:,} bytes, before record {number}")
        length, expected = _HEADER.unpack(header)
        if checksum(header[:8]) != expected:
            raise self._damaged(f"the length of record {number} fails its checksum")
        end = start + FRAMING_BYTES + length
        if end > size:
            raise self._damaged(f"it is cut short after {size:,} bytes, inside record {number}")
        if len(self._offsets) == number + 1:
            self._offsets.append(end)
        return length

    def _damaged(self, cause: str) -> InputError:
        return InputError(f"{self.path} is damaged: {cause}. Download or copy it again.")


def _read_exactly(file: BinaryIO, length: int) -> bytes:
    """One unbuffered read may stop early, as Linux's do at 2 GiB."""
    content = file.read(length)
    while len(content) < length and (more := file.read(length - len(content))):
        content += more
    return content
