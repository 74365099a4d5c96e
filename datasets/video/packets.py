"""One pass over a video's packets, which also finds where a file breaks off."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_MATROSKA_FRAMING = 64  # the most bytes of headers that lie between two packets


class Packets(NamedTuple):
    """A stream's P whole packets in file order, up to the break if there is one."""

    pts: np.ndarray  # (P,) when each is shown, in ticks; NaN where the file does not say
    dts: np.ndarray  # (P,) when each is decoded
    is_key: np.ndarray  # (P,) bool
    is_discarded: np.ndarray  # (P,) bool
    one_per_frame: bool  # each packet is one frame, known by its `pts`
    truncated: bool
    first_frame: Any  # the first that decodes, or None


def scan_packets(path: Path, container: Any, stream: Any, fps: float) -> Packets:
    import av

    stream.codec_context.thread_count = 1
    kind = container.format.name.partition(",")[0]
    first, started, broken = None, False, False
    rows: list[tuple] = []
    matroska = _MatroskaGaps()
    for packet in container.demux():
        if kind == "matroska" and packet.size:
            matroska.see(packet, len(rows))
        if packet.stream.index != stream.index:
            continue
        broken = packet.is_corrupt
        started |= packet.is_keyframe
        if first is None and started:
            try:
                first = next(iter(stream.decode(None if broken else packet)), None)
            except av.InvalidDataError:  # later frames may be sound; reading this one will fail
                started = False
        if broken:
            break
        if packet.size:
            rows.append((packet.pts, packet.dts, packet.is_keyframe, packet.is_discard))

    table = np.array(rows, np.float64).reshape(-1, 4)
    if kind == "matroska":
        jumps = (np.diff(np.sort(table[:, 0])) * float(stream.time_base) * fps > 1.5).any()
        if jumps and matroska.first_skip is not None:
            table, broken = table[: matroska.first_skip], True
        broken |= (container.duration or 0) / av.time_base > matroska.end_time + 0.25 + 1 / fps
    pts, dts, is_key, is_discarded = table.T
    guessed = kind in ("avi", "mpeg") and stream.codec_context.has_b_frames
    one_per_frame = not guessed and not np.isnan(pts).any() and len(np.unique(pts)) == len(pts)
    truncated = broken or _ends_early(path, kind, stream, dts)
    return Packets(pts, dts, is_key == 1, is_discarded == 1, one_per_frame, truncated, first)


class _MatroskaGaps:
    """The demuxer steps over damage without a word. Unread bytes and lost time give it away."""

    first_skip: int | None = None  # how many video packets came before the first unread bytes
    end_time = 0.0  # of all streams, in seconds
    _end_byte: int | None = None

    def see(self, packet: Any, video_packets: int) -> None:
        end = (packet.pts or 0) + (packet.duration or 0)
        self.end_time = max(self.end_time, float(end * packet.time_base))
        start = packet.pos or 0
        if self.first_skip is None and start - (self._end_byte or start) > _MATROSKA_FRAMING:
            self.first_skip = video_packets
        self._end_byte = max(start, self._end_byte or 0) + packet.size


def _ends_early(path: Path, kind: str, stream: Any, dts: np.ndarray) -> bool:
    """Whether the header promises more than the file has."""
    if kind == "avi":
        return bool(np.nanmax([*dts, len(dts) - 1]) + 1 < stream.frames)
    size = path.stat().st_size
    if kind == "matroska":
        return _matroska_size(path) > size
    return kind == "mov" and any(entry.pos + entry.size > size for entry in stream.index_entries)


def _matroska_size(path: Path) -> int:
    """The size in bytes that the file's Segment element declares, or 0 if it was left open."""
    with path.open("rb") as file:
        head = file.read(256)
    start = head.find(_MATROSKA_SEGMENT, 0, 240) + 4
    width = 9 - head[start].bit_length()  # the leading zeros give the number's own length
    all_ones = (1 << 7 * width) - 1
    size = int.from_bytes(head[start : start + width]) & all_ones
    return 0 if start < 4 or size == all_ones else start + width + size
