"""What a video file really holds. Headers often miscount, so this goes by the packets."""

import functools
import logging
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.guards import check_file
from trackpolicy.datasets.images import Size
from trackpolicy.datasets.limits import MAX_FRAME_PIXELS
from trackpolicy.datasets.video.packets import Packets, scan_packets
from trackpolicy.datasets.video.timing import usual_rate

if TYPE_CHECKING:
    import av

log = logging.getLogger(__name__)

# Playlists are left out: they would make FFmpeg open the files and addresses that they name.
CONTAINERS = "mov,matroska,avi,mpegts,mpeg,flv,ogg,asf,nut,ivf,gif,h264,hevc,m4v,mjpeg,yuv4mpegpipe"


@dataclass(frozen=True, eq=False)
class VideoInfo:
    """A video's main stream. Frames are numbered from 0 in the order in which they are shown."""

    path: Path
    container: str  # FFmpeg's name for it, such as "mov" for MP4
    codec: str
    pixel_format: str
    interlaced: bool
    size: Size  # of an upright frame
    fps: float  # the usual rate, where it varies
    times: np.ndarray  # (T,) float64 seconds on the file's own clock, which need not start at 0
    keyframes: np.ndarray  # (K,) the frames at which decoding can start; the first is 0
    closed_keyframes: np.ndarray  # those of them that no earlier frame depends on
    time_base: Fraction | None  # None if the packets do not say which frame they hold
    quarter_turns: int  # anticlockwise; with `mirrored`, what makes a coded frame upright
    mirrored: bool
    hidden_frames: int  # coded but never shown, as after trimming without re-encoding
    truncated: bool  # then `times` lists only the frames before the cut
    hdr: bool

    def __len__(self) -> int:
        return len(self.times)

    @property
    def evenly_spaced(self) -> bool:
        """False if the rate varies or frames were dropped."""
        return bool((np.abs(np.diff(self.times) * self.fps - 1) < 0.25).all())

    def truncation_error(self) -> InputError:
        return InputError(
            f"{self.path} is truncated or damaged: it breaks off at frame {len(self)}. "
            "Copy or download it again."
        )


def probe(path: Path | str) -> VideoInfo:
    """Describe a video by reading it once and decoding one frame. Recent answers are cached."""
    if "://" in str(path):
        raise InputError(f"{path} is a URL. Download or mount it, and give the local path.")
    path = check_file(Path(path).absolute())
    status = path.stat()
    return _probe(path, status.st_size, status.st_mtime_ns)


def open_stream(path: Path) -> tuple["av.container.InputContainer", "av.VideoStream"]:
    """Open the main video stream, set to report damage instead of concealing it."""
    import av

    limits = {"format_whitelist": CONTAINERS, "max_pixels": str(MAX_FRAME_PIXELS)}
    # Cameras write tags that are not UTF-8, which PyAV before 19 refuses unless told otherwise.
    lenient: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__ < "19" else {}
    container = av.open(str(path), options=limits, **lenient)
    streams = [s for s in container.streams.video if not s.disposition & s.disposition.attached_pic]
    if not streams or streams[0].codec_context is None:
        container.close()
        raise InputError(f"{path} has no video stream that PyAV can decode. Convert it to H.264.")
    streams[0].codec_context.options = {"err_detect": "explode", "max_pixels": limits["max_pixels"]}
    return container, streams[0]


@functools.lru_cache(maxsize=32)
def _probe(path: Path, *version: int) -> VideoInfo:
    """`version` only keys the cache."""
    import av

    try:
        container, stream = open_stream(path)
        with container:
            return _describe(path, container, stream)
    except (av.FFmpegError, OSError) as error:
        raise InputError(
            f"{path} cannot be read from frame 0 ({error.strerror}). It is truncated, damaged or "
            "not a video: copy or download it again."
        ) from error


def _describe(path: Path, container: Any, stream: Any) -> VideoInfo:
    declared_fps = float(stream.guessed_rate or stream.average_rate or 25)
    packets = scan_packets(path, container, stream, declared_fps)
    first = packets.first_frame
    if first is None or not len(packets.pts):
        raise InputError(f"{path} is cut or damaged from frame 0 on. Copy or download it again.")
    if packets.one_per_frame:
        time_base, shown = stream.time_base, _shown(path, container, packets)
        ticks = np.sort(packets.pts[shown])
        times = ticks * time_base.numerator / time_base.denominator
        is_closed = packets.pts == np.minimum.accumulate(packets.pts[::-1])[::-1]
        keyframes, closed_keyframes = (
            np.union1d([0], np.searchsorted(ticks, packets.pts[shown & chosen]))
            for chosen in (packets.is_key, packets.is_key & is_closed)
        )
        hidden_frames = int((~shown).sum())
        if container.format.name == "avi" and (np.diff(ticks) != 1).any():
            keyframes = closed_keyframes = np.array([0])  # after a seek, FFmpeg misdates frames
    else:
        time_base, hidden_frames = None, 0
        keyframes = closed_keyframes = np.array([0])
        times = np.arange(_count_by_decoding(path)) / declared_fps
    if not len(times):
        raise InputError(f"{path} ends before frame 0. Copy or download it again.")
    times.flags.writeable = False  # shared through the cache

    quarter_turns, mirrored = _orientation(first)
    return VideoInfo(
        path=path,
        container=container.format.name.partition(",")[0],
        codec=stream.codec_context.codec.canonical_name,
        pixel_format=first.format.name,
        interlaced=bool(first.interlaced_frame),
        size=(first.width, first.height) if quarter_turns % 2 else (first.height, first.width),
        fps=_frame_rate(times, declared_fps),
        times=times,
        keyframes=keyframes,
        closed_keyframes=closed_keyframes,
        time_base=time_base,
        quarter_turns=quarter_turns,
        mirrored=mirrored,
        hidden_frames=hidden_frames,
        truncated=packets.truncated,
        hdr=stream.codec_context.color_trc in (16, 18),  # PQ and HLG
    )


def _shown(path: Path, container: Any, packets: Packets) -> np.ndarray:
    """Which packets (P,) hold a frame that a player shows."""
    shown, opening = ~packets.is_discarded, packets.pts[np.argmax(packets.is_key)]
    # A broadcast may be joined anywhere. In another file, a first packet that is no keyframe is
    # damage: its frames stay, so that reading them fails and later ones keep their numbers.
    if packets.is_key[0] or container.format.name == "mpegts":
        if orphans := int((shown & (packets.pts < opening)).sum()):
            log.warning(f"{path}: left out {orphans} frames before the first keyframe.")
        shown &= packets.pts >= opening
    if packets.truncated:  # a frame shown after the last decoding time may follow a lost one
        shown &= packets.pts <= np.nanmax([*packets.dts, opening])
    return shown


def _count_by_decoding(path: Path) -> int:
    import av

    container, stream = open_stream(path)
    count = 0
    with container:
        try:
            for _ in container.decode(stream):
                count += 1
        except av.FFmpegError as error:
            raise InputError(
                f"{path} is damaged near frame {count} ({error.strerror}). Copy it again."
            ) from error
    return count


def _frame_rate(times: np.ndarray, declared: float) -> float:
    measured = usual_rate(times) if len(times) > 1 else declared
    return declared if abs(measured / declared - 1) < 0.02 else measured


def _orientation(frame: "av.VideoFrame") -> tuple[int, bool]:
    """Anticlockwise quarter turns, and whether a left-right flip follows them."""
    display = frame.side_data.get("DISPLAYMATRIX")
    if display is None:
        return 0, False
    (a, b), (c, d) = np.frombuffer(bytes(display), np.int32).reshape(3, 3)[:2, :2].tolist()
    mirrored = a * d < b * c
    angle = np.arctan2(-b, -a if mirrored else a)
    return round(angle / (np.pi / 2)) % 4, mirrored
