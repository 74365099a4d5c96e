"""Clocks that stall, skip or run at another rate, and rows that disagree with frames."""

import re
from collections.abc import Iterator

import numpy as np

from trackpolicy.common.terminal import counted
from trackpolicy.datasets.recording import Recording
from trackpolicy.tools.check.findings import ERROR, WARNING, Finding, at_steps

_CLOCK = re.compile(r"(^|[./])(timestamps?|time)$")
_GAP = 1.8  # usual intervals; one lost step makes 2
_DRIFT = 0.5  # steps: from there on, a row is nearer to another frame than to its own
_DRIFT_WITHOUT_RATE = 0.03  # of the elapsed time, since the rate is then only an estimate


def clock_faults(episode: Recording, arrays: dict[str, np.ndarray]) -> Iterator[Finding]:
    # Readers time an episode by its rate when its clock is broken, so look at the recorded one.
    clocks = [k for k, values in arrays.items() if _CLOCK.search(k) and values[0].size == 1]
    key = min(clocks, key=len, default="timestamps")
    recorded = arrays[key].ravel().astype(np.float64) if clocks else episode.timestamps
    if recorded is None or len(recorded) < 2:
        return

    def finding(kind: str, severity: str, step: int, message: str) -> Finding:
        return Finding(kind, severity, episode.id, key, step, message)

    if not np.isfinite(recorded).all():
        if not clocks:  # or it is reported with the other arrays
            bad = ~np.isfinite(recorded)
            yield finding("nan_values", ERROR, int(bad.argmax()), f"No time at {at_steps(bad)}.")
        return
    intervals = np.diff(recorded, prepend=-np.inf)
    if (falls := intervals < 0).any():
        message = f"The clock runs backwards at {at_steps(falls)}."
        yield finding("timestamp_order", ERROR, int(falls.argmax()), message)
        return
    if (stalls := intervals == 0).any():
        message = f"The clock repeats its last time at {at_steps(stalls)}."
        yield finding("timestamp_order", WARNING, int(stalls.argmax()), message)
        return

    # Without `timestamps`, the reader could not tell the clock's unit.
    times, unit = (recorded, "") if episode.timestamps is None else (episode.timestamps, " s")
    intervals = np.diff(times)
    usual = float(np.quantile(intervals, 0.5, method="lower"))
    if (gaps := intervals > _GAP * usual).any():
        message = (
            f"Gaps of up to {intervals.max():.3g}{unit} before {at_steps(np.r_[False, gaps])}, "
            f"where steps are {usual:.3g}{unit} apart."
        )
        yield finding("timestamp_gap", WARNING, int(gaps.argmax()) + 1, message)
    if drift := _drift(intervals, gaps, episode.fps if unit else None):
        yield finding("timestamp_drift", WARNING, *drift)


def _drift(intervals: np.ndarray, gaps: np.ndarray, fps: float | None) -> tuple[int, str] | None:
    """The step from which the clock is off, gaps apart, and by how much."""
    even = intervals[~gaps]
    if len(even) < 4:
        return None
    period = 1 / fps if fps else float(even[: max(4, len(even) // 3)].mean())
    excess = np.where(gaps, 0, intervals / period - 1)
    late = np.r_[0, np.cumsum(excess)]  # in steps
    total = float(np.median(late[-3:]) - np.median(late[:3]))
    jitter = float(np.std(np.diff(even))) / period
    if abs(total) <= _DRIFT + 2 * jitter + (0 if fps else _DRIFT_WITHOUT_RATE * len(even)):
        return None
    expected = f"the declared {fps:g} Hz" if fps else "the rate at which it starts"
    side = "after" if total > 0 else "before"
    measured = f"The clock runs at {1 / even.mean():.4g} Hz, and" if fps else "The clock"
    message = f"{measured} ends {abs(late[-1]):.1f} steps {side} the time that {expected} gives."
    return int((np.abs(late) > _DRIFT).argmax()), message


def count_mismatches(episode: Recording) -> Iterator[Finding]:
    """What a reader noted when it had to pair unequal numbers of rows and frames."""
    metadata, steps = episode.metadata, len(episode)

    def finding(severity: str, key: str | None, step: int | None, message: str) -> Finding:
        return Finding("frame_count_mismatch", severity, episode.id, key, step, message)

    def counts(name: str) -> dict[str, int]:
        noted = metadata.get(name)
        return noted if isinstance(noted, dict) else {}

    rows = metadata.get("rows", steps)
    for camera, frames in counts("frame_counts").items():
        message = f"The video has {counted(frames, 'frame')} for {rows} rows; paired by time."
        severity = ERROR if abs(frames - rows) > 1 else WARNING
        yield finding(severity, camera, min(frames, rows), message)
    for key, found in counts("row_counts").items():
        message = f"It has {counted(found, 'row')} for {counted(steps, 'step')}."
        yield finding(WARNING, key, min(found, steps), message)
    for camera, repeats in counts("repeated_frames").items():
        if camera not in counts("frame_counts"):
            message = f"No frame of its own for {counted(repeats, 'row')}."
            yield finding(WARNING, camera, None, message)
    if (declared := metadata.get("declared_length")) is not None:
        message = f"{declared} steps are declared, but it has {rows} rows."
        yield finding(WARNING, None, None, message)
