"""The fitted cameras and the warped paths, drawn for people to check."""

import numpy as np

from trackpolicy.datasets.drawing import PALETTE, WHITE, Canvas, draw_text
from trackpolicy.points.geometry.pinhole import Pinhole
from trackpolicy.points.geometry.warping import Paths

_HEIGHT, _WARPS = 448, 6


def draw_paths(frames: np.ndarray, camera: Pinhole, paths: Paths, demo: int) -> np.ndarray:
    """From a demonstration's first frame and that of its contact: its path, and warped ones."""
    steps = np.arange(paths.last[demo] + 1)
    warps = paths.draw(np.full(_WARPS, demo), np.random.default_rng(0))
    warped = camera.project(paths.hands(warps, np.tile(steps, (_WARPS, 1)))).swapaxes(0, 1)
    own, tiles = camera.project(paths.hand[demo, steps, None]), []
    colours = np.array([PALETTE[number % len(PALETTE)] for number in range(_WARPS)])
    for frame, xy, ink, title in (
        (frames[1], own, WHITE, "The hand's path, with a dot where it is now"),
        (frames[0], warped, colours, "Warped paths, with a dot at each contact"),
    ):
        canvas = Canvas(frame, _HEIGHT)
        canvas.tracks(xy, np.ones(xy.shape[:2], bool), ink, now=int(paths.contact[demo]))
        draw_text(canvas.image, title, (6, 14))
        tiles.append(canvas.image)
    return np.hstack(tiles)
