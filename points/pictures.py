"""Points drawn on their frames, for people to check."""

import math
from collections.abc import Sequence

import numpy as np

from trackpolicy.datasets.drawing import PALETTE, Canvas, draw_text
from trackpolicy.datasets.images import resize_points
from trackpolicy.datasets.recording import Recording
from trackpolicy.points.points import Points

_SHEET_EPISODES = 12  # for each camera
_SHEET_PIXELS = 1800  # across
_TILE_PIXELS = 256  # down
_LINE_PIXELS = 13


def draw_points(frame: np.ndarray, points: Points, row: int, height: int) -> np.ndarray:
    """The `row` of some points (R, N), numbered on its frame and named in a corner."""
    canvas = Canvas(frame, height)
    for number, (name, (xy, _, visible)) in enumerate(points.items()):
        colour, line = PALETTE[number % len(PALETTE)], len(points.names) - 1 - number
        canvas.tracks(xy[row, None, None], visible[row, None, None], colour)
        if visible[row]:
            x, y = resize_points(xy[row], frame.shape[:2], canvas.image.shape[:2]).astype(int)
            draw_text(canvas.image, str(number), (x + 5, y - 4), colour)
        label = f"{number} {name}" + " (lost)" * (not visible[row])
        draw_text(canvas.image, label, (6, height - 6 - _LINE_PIXELS * line), colour)
    return canvas.image


def contact_sheet(episodes: Sequence[Recording], camera: str, track_set: str) -> np.ndarray:
    """The first and the hardest frame of the episodes whose points are least sure."""
    found = [(each, Points.of(each.segments(camera, track_set)[0])) for each in episodes]
    found.sort(key=lambda pair: pair[1].confidence.mean(axis=0).min())
    tiles = []
    for episode, points in found[:_SHEET_EPISODES]:
        for step in (0, int(points.confidence.min(axis=1).argmin())):
            tiles.append(draw_points(episode.frames(camera, [step])[0], points, step, _TILE_PIXELS))
            draw_text(tiles[-1], f"{episode.id}, step {step}", (6, 14), (255, 255, 255))
    height, width, _ = np.max([tile.shape for tile in tiles], axis=0)
    across = 2 * max(1, _SHEET_PIXELS // (2 * width))
    sheet = np.zeros((math.ceil(len(tiles) / across) * height, across * width, 3), np.uint8)
    for number, tile in enumerate(tiles):
        top, left = np.multiply(divmod(number, across), (height, width))
        sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    return sheet
