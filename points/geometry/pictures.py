"""The fitted cameras and the warped paths, drawn for people to check."""

import numpy as np
import torch

from trackpolicy.datasets.drawing import PALETTE, WHITE, Canvas, draw_text
from trackpolicy.points.geometry.pinhole import Pinhole
from trackpolicy.points.geometry.routes import Routes, Warps

_HEIGHT = 448


def draw_paths(frames: np.ndarray, camera: Pinhole, routes: Routes, warps: Warps) -> np.ndarray:
    """From one demonstration's first frame and that of its contact: its path, and warped ones."""
    demo, count = int(warps.demo[0]), len(warps.demo)
    steps = torch.arange(int(routes.last[demo]) + 1)
    warped = camera.project(routes.hands(warps, steps[None].float()).numpy()).swapaxes(0, 1)
    own, tiles = camera.project(routes.hand[demo, steps, None].numpy()), []
    colours = np.array([PALETTE[number % len(PALETTE)] for number in range(count)])
    for frame, xy, ink, title in (
        (frames[1], own, WHITE, "The hand's path, with a dot where it is now"),
        (frames[0], warped, colours, "Warped paths, with a dot at each contact"),
    ):
        canvas = Canvas(frame, _HEIGHT)
        canvas.tracks(xy, np.ones(xy.shape[:2], bool), ink, now=int(routes.contact[demo]))
        draw_text(canvas.image, title, (6, 14))
        tiles.append(canvas.image)
    return np.hstack(tiles)
