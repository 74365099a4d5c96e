"""Scenes of coloured things whose places are known exactly."""

import json

import cv2
import numpy as np

from support.stores import camera
from trackpolicy.datasets.sources.base import SourceEpisode

SIDE, FINE = 64, 8
COLOURS = {"cup": (220, 40, 40), "bowl": (30, 60, 220)}
RING = 3 * np.exp(2j * np.pi * np.arange(24) / 24)
ELL = np.array([-9 - 7j, 9 - 7j, 9 - 1j, -3 - 1j, -3 + 11j, -9 + 11j])


def drawn(shapes):
    """`shapes` are pairs of a colour and a polygon of complex pixels."""
    picture = np.full((SIDE * FINE, SIDE * FINE, 3), (200, 190, 160), np.uint8)
    for colour, corners in shapes:
        xy = (np.column_stack([corners.real, corners.imag]) + 0.5) * FINE - 0.5
        cv2.fillPoly(picture, [np.rint(xy).astype(np.int32)], colour)
    return cv2.resize(picture, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def scene(**places):
    return drawn([(COLOURS[name], complex(*xy) + RING) for name, xy in places.items()])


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


def wallpaper(seed=0, side=2 * SIDE):
    """A background with landmarks all over it."""
    noise = np.random.default_rng(seed).normal(0, 1, (side, side, 3)).astype(np.float32)
    return np.uint8((150 + 140 * cv2.GaussianBlur(noise, (0, 0), 2)).clip(0, 255))


def tabletop(hand, cup, bowl, ball=(25, 100)):
    """A black hand, which holds things 8 pixels below its middle."""
    frame = wallpaper()
    frame[30:118, 10:112] = (200, 190, 160)
    things = (bowl, 9, COLOURS["bowl"]), (ball, 4, (40, 170, 60)), (cup, 4, COLOURS["cup"])
    for xy, radius, colour in (*things, (np.subtract(hand, (0, 8)), 6, (20, 20, 20))):
        centre = np.rint(np.multiply(16, xy)).astype(int)
        cv2.circle(frame, centre, 16 * radius, colour, -1, cv2.LINE_AA, 4)
    return frame


def handling(seed, shift=0, length=16):
    """The hand carries the cup to the bowl, past a ball. Also where those two start (2, 2).

    The top camera is moved by `shift` pixels, and the wrist camera sees what is about the hand.
    """
    rng, times = np.random.default_rng(seed), np.linspace(0, 15, length)
    cup, bowl, ball = (rng.uniform(-5, 5, 2) + xy for xy in ((45, 55), (85, 85), (25, 100)))
    stops = np.array([(64, 16), cup, bowl, (90, 45)])
    hands, cups = (
        np.column_stack([np.interp(at, [0, 6, 12, 15], each) for each in stops.T])
        for at in (times, times.clip(6, 12))
    )
    frames = [tabletop(hand, held, bowl, ball) for hand, held in zip(hands, cups, strict=True)]
    wrist = [cv2.getRectSubPix(f, (48, 48), [*xy]) for f, xy in zip(frames, hands, strict=True)]
    cameras = {"top": camera(np.roll(frames, shift, axis=2)), "wrist": camera(wrist)}
    arrays = {"state": np.float32(hands), "action": np.float32([*hands[1:], hands[-1]])}
    return SourceEpisode(length, cameras, arrays, fps=10), np.add([cup, bowl], (shift, 0))


def clicked(file, *changes):
    """A points file for `carrying(0)`, with a frame for each of `changes` to the true clicks."""
    points = dict(zip(COLOURS, carrying(0)[1][0].tolist(), strict=True))
    frame = {"episode": 0, "step": 0, "camera": "top", "points": points}
    file.write_text(json.dumps({"frames": [frame | change for change in changes or [{}]]}))
    return file
