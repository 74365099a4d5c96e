"""Tracks that are absent or lost, and projections of the gripper that they contradict."""

from collections.abc import Container, Iterator
from contextlib import suppress

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.recording import Recording
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.track_quality import quality_lines
from trackpolicy.datasets.tracks import Segment
from trackpolicy.tools.check.findings import WARNING, Finding, at_steps

_GRIPPER = "gripper"
_IMPORTED = "imported"  # a tracker's points that came with the source
_LOST_BELOW = 0.1  # of the points, still visible
_LOST_SHARE, _LOST_STEPS = 0.2, 3
_FAR = 0.02  # of the frame's diagonal
_LEFT_BEHIND = 0.7  # of the way travelled. Trackers slip too, but 1 is a point on the background.
_STRAY_SHARE, _FEWEST_STEPS = 0.25, 3


def track_faults(episode: Recording, camera: str) -> Iterator[Finding]:
    for name in episode.track_sets:
        segments = episode.segments(camera, name)
        if segments and segments[0].confidence is not None:
            yield from _lost_points(episode, camera, name, segments[0])
        elif name == _IMPORTED or name in episode.tracker_sets:
            yield from _lost(episode, camera, name, segments)
            if _GRIPPER in episode.known_track_sets:
                yield from _gripper_mismatch(episode, camera, name, segments)


def track_quality(store: EpisodeStore, ids: Container[str]) -> Iterator[str]:
    """A line for each tracker-made set and camera, over the episodes `ids`."""
    for name in (name for name, settings in store.track_sets.items() if "tracker" in settings):
        figures = []
        for record in (record for record in store.records if record.id in ids):
            with suppress(InputError):  # damage is among the findings
                figures.append(store.part(record.part).tracks(name).metrics.get(record.start, {}))
        yield from (f"Tracks {name!r}, {line}." for line in quality_lines(figures))


def _lost_points(episode: Recording, camera: str, name: str, points: Segment) -> Iterator[Finding]:
    """A point that is hidden for a while is usual. One that is not seen at first is a guess."""
    for label, visible in zip(points.groups.tolist(), points.visible.T, strict=True):
        if not visible[0]:
            message = f"The point {label!r} of {name!r} is lost at {at_steps(~visible)}."
            yield Finding("lost_point", WARNING, episode.id, camera, 0, message)


def _lost(episode: Recording, camera: str, name: str, segments: list[Segment]) -> Iterator[Finding]:
    begun, visible = np.zeros((2, len(episode)))
    for segment in segments:
        steps = slice(segment.start, segment.start + len(segment))
        has_begun = np.arange(len(segment))[:, None] >= segment.queries[:, 0]
        begun[steps] += has_begun.sum(axis=1)
        visible[steps] += (segment.visible & has_begun).sum(axis=1)
    lost = visible < _LOST_BELOW * begun
    if lost.sum() >= max(_LOST_STEPS, _LOST_SHARE * len(episode)):
        message = (
            f"Under {_LOST_BELOW:.0%} of the points of the tracks {name!r} are visible at "
            f"{at_steps(lost)}."
        )
        yield Finding("lost_tracks", WARNING, episode.id, camera, int(lost.argmax()), message)


def _gripper_mismatch(
    episode: Recording, camera: str, name: str, segments: list[Segment]
) -> Iterator[Finding]:
    """With a wrong calibration, tracks that start on the projection start on something else."""
    projections = episode.segments(camera, _GRIPPER)
    if len(projections) != 1 or len(projections[0]) != len(episode):
        return
    far = max(2.0, _FAR * float(np.hypot(*episode.frame_size(camera))))
    judged = [one for segment in segments for one in _judge(segment, projections[0], far)]
    strays = [(step, distance) for step, distance, is_stray in judged if is_stray]
    if strays and len(strays) >= _STRAY_SHARE * len(judged):
        steps, distances = zip(*strays, strict=True)
        message = (
            f"{len(strays)} of {len(judged)} gripper points of the tracks {name!r} do not move "
            f"with the projected gripper, and are {np.median(distances):.0f} px from it. The "
            "calibration is wrong, or the tracker lost them: `replay --video` shows which."
        )
        yield Finding("gripper_mismatch", WARNING, episode.id, camera, min(steps), message)


def _judge(segment: Segment, projection: Segment, far: float) -> Iterator[tuple[int, float, bool]]:
    """For each point that tells: the first step that does, its distance, and whether it strays."""
    members = np.flatnonzero(segment.groups == _GRIPPER)
    if len(members) != projection.xy.shape[1]:
        return
    for point, member in enumerate(members):
        begin = int(segment.queries[member, 0])
        steps = slice(segment.start + begin, segment.start + len(segment))
        both = np.stack([segment.xy[begin:, member], projection.xy[steps, point]])  # (2, T, 2)
        seen = segment.visible[begin:, member] & projection.visible[steps, point]
        if not seen[0]:
            continue
        apart = np.linalg.norm(both[0] - both[1], axis=-1)
        travelled = np.linalg.norm(both - both[:, :1], axis=-1).max(axis=0)
        if apart[0] > far:
            yield steps.start, float(np.median(apart[seen])), True
        elif (telling := seen & (travelled > far)).sum() >= _FEWEST_STEPS:
            is_stray = np.median(apart[telling] / travelled[telling]) > _LEFT_BEHIND
            first = steps.start + int(telling.argmax())
            yield first, float(np.median(apart[telling])), bool(is_stray)
