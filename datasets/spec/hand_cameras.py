"""Where fixed cameras show the robot's hand, by its recorded position."""

from dataclasses import dataclass


@dataclass(frozen=True)
class HandCameras:
    key: str  # of the state
    columns: list[int]  # the two or three of it that are the hand's position
    centimetre: float  # in their units
    # By camera, (3, 4): from x, y, z in centimetres and 1, to a loaded frame's homogeneous pixel.
    projections: dict[str, list[list[float]]]
    scales: dict[str, float]  # by camera, such pixels to a centimetre at the hand's mean place
