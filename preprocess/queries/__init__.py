"""Where tracks begin. Strategies compose, and each is built from a file in `configs/queries/`."""

from trackpolicy.preprocess.queries.base import Queries, Strategy, View
from trackpolicy.preprocess.queries.compose import Combine, PerCamera, Reseed
from trackpolicy.preprocess.queries.keypoints import Along, Around, Keypoints, WhenVisible
from trackpolicy.preprocess.queries.motion import Changing, Moving
from trackpolicy.preprocess.queries.spread import Corners, Grid, Uniform

__all__ = [
    "Along",
    "Around",
    "Changing",
    "Combine",
    "Corners",
    "Grid",
    "Keypoints",
    "Moving",
    "PerCamera",
    "Queries",
    "Reseed",
    "Strategy",
    "Uniform",
    "View",
    "WhenVisible",
]
