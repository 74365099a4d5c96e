"""The rule that gives each row of an episode its video frame."""

from typing import NamedTuple

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.sources.lerobot.catalogue import VideoSpan
from trackpolicy.datasets.video import VideoInfo
from trackpolicy.datasets.video.timing import nearest_frames

MAX_DROPPED_ROWS = 2  # a recorder that stops its camera first loses a frame or two


class Pairing(NamedTuple):
    frames: np.ndarray  # the frame in the file for each row; the very last rows may have none
    available: int  # the frames that the file holds for the episode
    rule: str | None  # "order" or "time", where rows and frames disagree
    finding: str


def pair(span: VideoSpan, video: VideoInfo, row_times: np.ndarray, late_by: float = 0.0) -> Pairing:
    """Pair in order where the counts agree, and otherwise by time.

    `row_times` (T,) are seconds from the episode's start, on a clock that is `late_by` ahead.
    """
    if span.overlaps is not None:
        raise InputError(
            f"meta/episodes gives episode {span.overlaps} the same stretch of {video.path}, from "
            f"{span.start:g} s. Correct this episode's file_index or times, or exclude it."
        )
    if lost := _frames_lost(span, video):
        raise InputError(
            f"{video.path} lacks {lost} frames, and nothing says which, so any of its "
            f"{len(span.episodes)} episodes may show later frames than its rows. Copy it again, or "
            "exclude them."
        )
    rows, half_frame = len(row_times), 0.5 / video.fps
    first, stop, origin = _locate(span, video, rows)
    times = video.times[first:stop] - origin
    if video.truncated and stop == len(video) and (span.stop is None or len(times) < rows):
        raise video.truncation_error()
    if len(times) == rows:
        gap = np.abs(times - row_times).max()
        finding = f"its frames and rows are up to {gap:.3g} s apart"
        return Pairing(np.arange(first, stop), rows, "order" if gap > half_frame else None, finding)

    finding = f"it has {len(times)} frames for {rows} rows"
    nearest = np.full(rows, -1)
    if len(times):
        nearest = nearest_frames(times, row_times - late_by, half_frame)
    if (nearest < 0).any():
        row = int(np.argmin(nearest))
        only_the_end = row > 0 and row_times[row] - late_by > times[-1]
        if not only_the_end or rows - row > MAX_DROPPED_ROWS:
            raise InputError(
                f"{video.path} does not fit the episode: {finding}, and no frame for row {row} "
                f"at {origin + row_times[row]:.3f} s. Copy it again, or exclude the episode."
            )
        nearest = nearest[:row]
    return Pairing(first + nearest, len(times), "time", finding)


def _locate(span: VideoSpan, video: VideoInfo, rows: int) -> tuple[int, int, float]:
    """The episode's first frame, the one after its last, and the time at which it starts."""
    if span.start is None and span.rows_in_file is None:
        return 0, len(video), video.times[0]
    if span.start is None:
        if video.truncated:
            raise video.truncation_error()
        if span.rows_in_file != len(video):
            raise InputError(
                f"{video.path} has {len(video)} frames for the {span.rows_in_file} rows of its "
                "episodes, and meta/episodes has no from_timestamp to place them. Restore it."
            )
        return span.rows_before, span.rows_before + rows, video.times[span.rows_before]
    half_frame = 0.5 / video.fps
    # LeRobot adds up durations from 0, also for a file whose own clock starts later.
    offset = video.times[0] if span.earliest_start < video.times[0] - half_frame else 0.0
    end = span.stop if span.stop and span.stop > span.start else span.start + rows / video.fps
    first, stop = np.searchsorted(video.times, np.add([span.start, end], offset - half_frame))
    is_unclaimed = stop < len(video) and video.times[stop] < span.next_start + offset - half_frame
    if stop - first == rows - 1 and is_unclaimed:  # to_timestamp was the last frame's own time
        stop += 1
    return int(first), int(stop), span.start + offset


def _frames_lost(span: VideoSpan, video: VideoInfo) -> int:
    """How many frames a shared file lacks, with no gap in its clock to say where."""
    if len(span.episodes) < 2 or video.truncated or not video.evenly_spaced:
        return 0
    start = min(span.earliest_start, video.times[0])
    return max(0, round((span.last_stop - start) * video.fps) - len(video))
