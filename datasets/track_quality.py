"""How good a tracker's tracks are, from the figures that were recorded with them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean

_POOR_SHARE = 0.5  # of the points, hidden or lost
_POOR_PX = 3.0  # by which they miss their start, tracked there and back


def quality_lines(episodes: Iterable[Mapping[str, float]]) -> list[str]:
    """A line for each camera, from each episode's `track_metrics`."""
    values = defaultdict(list)
    for metrics in episodes:
        for key, value in metrics.items():
            values[key].append(value)
    means, lines = {key: fmean(own) for key, own in values.items()}, []
    for camera in (key.rpartition("/")[0] for key in means if key.endswith("/visible_share")):
        lost = 1 - means[f"{camera}/visible_share"]
        line = f"{camera}: {lost:.0%} of the points are hidden or lost"
        if (round_trip := means.get(f"{camera}/forward_backward_px")) is not None:
            line += f", the forward-backward error is {round_trip:.1f} px"
        if (gripper := means.get(f"{camera}/gripper_error_px")) is not None:
            line += f", and those on the gripper are {gripper:.1f} px from its projection"
        if lost > _POOR_SHARE or (round_trip or 0) > _POOR_PX:
            line += ". If the camera moves, use queries=reseed; otherwise try another tracker"
        lines.append(line)
    return lines
