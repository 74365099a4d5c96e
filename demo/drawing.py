"""The look of the demo scene: textured sprites on a table, and where each of their points goes.

Sprites only ever shift, so a point's position and occlusion are known exactly.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from trackpolicy.datasets.tracks import Tracks, inside

SIDE = 96  # of a frame, in pixels
PAD = np.array([47.5, 82.0])  # centre of the goal
_REACH = 11  # no sprite extends this far from its centre

# Signed distance in pixels from offsets (..., 2) to a shape's edge; negative inside.
Shape = Callable[[np.ndarray], np.ndarray]


class Layout(NamedTuple):
    """All that a frame shows. Positions are (x, y) centres in pixels."""

    distractor: np.ndarray
    block: np.ndarray
    gripper: np.ndarray
    holding: bool = False
    swapped: bool = False  # the block is the blue one, and the distractor the red


def _square(offsets: np.ndarray) -> np.ndarray:
    return np.abs(offsets).max(axis=-1) - 6.0


def _ring(offsets: np.ndarray) -> np.ndarray:
    return np.abs(np.linalg.norm(offsets, axis=-1) - 7.5) - 1.75


_SHAPES: tuple[Shape, ...] = (_square, _square, _ring)  # as in `Layout`, bottom to top


def draw(layout: Layout) -> np.ndarray:
    """The frame that shows `layout`: uint8 RGB (96, 96, 3)."""
    canvas = _table().copy()
    colours = ((45, 95, 225), (225, 45, 40), (255, 215, 40) if layout.holding else (240, 240, 240))
    for centre, look in zip(layout[:3], (1, 0, 2) if layout.swapped else (0, 1, 2), strict=True):
        corner = np.floor(centre).astype(int)
        shift = np.column_stack([np.eye(2), centre - corner])
        sprite = _sprite(look, colours[look])
        sprite = cv2.warpAffine(sprite, shift, sprite.shape[:2])
        patch = canvas[corner[1] :, corner[0] :][: len(sprite), : len(sprite)]
        patch[:] = patch * (1 - sprite[..., 3:]) + sprite[..., :3]
    return (canvas[_REACH:-_REACH, _REACH:-_REACH] + 0.5).astype(np.uint8)


def true_tracks(layouts: Sequence[Layout], queries: np.ndarray) -> Tracks:
    """Follow `queries`, (N, 3) of frame, x and y, exactly: each sticks to what it lies on."""
    # Layer 0 is the table, which stays put.
    centres = np.array([[np.zeros(2), *layout[:3]] for layout in layouts])  # (T, 4, 2)
    frames, points = queries[:, 0].astype(int), queries[:, 1:]
    layers = _top_layer(points, centres[frames])
    xy = points + centres[:, layers] - centres[frames, layers]
    visible = (_top_layer(xy, centres[:, None]) <= layers) & inside(xy, (SIDE, SIDE))
    return Tracks(xy.astype(np.float32), visible)


def _top_layer(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The layer seen at `points` (..., 2), given the layers' `centres` (..., 4, 2)."""
    top = np.zeros(points.shape[:-1], int)
    for layer, shape in enumerate(_SHAPES, start=1):
        top[shape(points - centres[..., layer, :]) <= 0] = layer
    return top


def _grain(side: int, blur: float, seed: int) -> np.ndarray:
    """Smooth noise (side, side, 1) of unit spread, which gives a tracker corners everywhere."""
    noise = np.random.RandomState(seed).randn(side, side)  # this generator's stream is frozen
    smooth = cv2.GaussianBlur(noise, (0, 0), blur)
    return ((smooth - smooth.mean()) / smooth.std())[..., None]


def _offsets(side: int, centre: np.ndarray | int) -> np.ndarray:
    return np.stack(np.meshgrid(np.arange(side), np.arange(side)), axis=-1) - centre


@cache
def _table() -> np.ndarray:
    """Float RGB, with a margin all round so that sprites need no clipping."""
    side = SIDE + 2 * _REACH
    on_pad = (np.abs(_offsets(side, PAD + _REACH)) <= 10).all(axis=-1, keepdims=True)
    colour = np.where(on_pad, (60, 160, 85), (112, 110, 104))
    shade = 1 + 0.09 * _grain(side, 1.2, seed=10) + 0.05 * _grain(side, 4.0, seed=11)
    return np.clip(colour * shade, 0, 255).astype(np.float32)


@cache
def _sprite(layer: int, colour: tuple[int, int, int]) -> np.ndarray:
    """Float RGBA, with the colour already multiplied by the opacity."""
    side = 2 * _REACH + 1
    opacity = np.clip(0.5 - _SHAPES[layer](_offsets(side, _REACH)), 0, 1)[..., None]
    rgb = np.clip(np.array(colour) * (0.85 + 0.16 * _grain(side, 1.0, seed=layer)), 0, 255)
    return np.concatenate([rgb * opacity, opacity], axis=-1).astype(np.float32)
