"""Scenes of coloured things whose places are known exactly."""

import json

import cv2
import numpy as np

from support.stores import camera
from trackpolicy.datasets.sources.base import SourceEpisode

SIDE, FINE = 64, 8
COLOURS = {"cup": (220, 40, 40), "bowl": (30, 60, 220)}
ELL = np.array([-9 - 7j, 9 - 7j, 9 - 1j, -3 - 1j, -3 + 11j, -9 + 11j])


def drawn(shapes):
    """`shapes` are pairs of a colour and a polygon of complex pixels."""
    picture = np.full((SIDE * FINE, SIDE * FINE, 3), (200, 190, 160), np.uint8)
    for colour, corners in shapes:
        xy = (np.column_stack([corners.real, corners.imag]) + 0.5) * FINE - 0.5
        cv2.fillPoly(picture, [np.rint(xy).astype(np.int32)], colour)
    return cv2.resize(picture, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def scene(**places):
    ring = 3 * np.exp(2j * np.pi * np.arange(24) / 24)
    return drawn([(COLOURS[name], complex(*xy) + ring) for name, xy in places.items()])


def carrying(seed, length=8):
    """An episode in which the cup goes to the bowl, and their places (T, 2, 2)."""
    rng = np.random.default_rng(seed)
    cup, bowl = rng.uniform((8, 8), (20, 56)), rng.uniform((46, 8), (56, 56))
    cups = cup + np.linspace(0, 0.6, length)[:, None] * (bowl - cup)
    frames = np.array([scene(cup=xy, bowl=bowl) for xy in cups])
    cameras = {"top": camera(frames), "wrist": camera(frames[:, ::-1].copy())}
    arrays = {"state": np.float32(cups / 64), "action": np.float32(bowl - cups)}
    places = np.stack([cups, np.broadcast_to(bowl, cups.shape)], axis=1)
    return SourceEpisode(length, cameras, arrays, fps=10), places


def clicked(file, *changes):
    """A points file for `carrying(0)`, with a frame for each of `changes` to the true clicks."""
    points = dict(zip(COLOURS, carrying(0)[1][0].tolist(), strict=True))
    frame = {"episode": 0, "step": 0, "camera": "top", "points": points}
    file.write_text(json.dumps({"frames": [frame | change for change in changes or [{}]]}))
    return file
