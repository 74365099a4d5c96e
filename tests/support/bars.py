"""A drawn arm that records its joints in degrees, and grips a bar at its heading."""

import json

import cv2
import numpy as np

from support.spots import COLOURS, wallpaper
from support.stores import camera
from trackpolicy.datasets.sources.base import SourceEpisode

# Places are complex pixels. The arm lies in the picture's plane, with its base above the frame.
BASE, LINK, METRE, HOME, PLACE = 64 - 40j, 75, 250, 64 + 22j, 88 + 85j
NAMES, WORDS = ["shoulder.pos", "elbow.pos", "wrist.pos"], "Carry the bar."
SCENES = [(40 + 60j, 0.0), (46 + 70j, 0.7), (36 + 74j, -0.6), (50 + 58j, 0.35)]


def joints_at(hand, heading):
    elbow = 2 * np.arccos(abs(hand - BASE) / 2 / LINK)
    shoulder = np.angle(hand - BASE) - elbow / 2
    return np.degrees([shoulder, elbow, heading - shoulder - elbow]).astype(np.float32)


def pose_of(joints):
    angles = np.radians(joints).cumsum()
    return BASE + LINK * np.exp(1j * angles[:2]).sum(), angles[2]


def frame_of(hand, bar, heading):
    frame, end = wallpaper(), 8 * np.exp(1j * heading)
    frame[30:118, 10:112] = (200, 190, 160)
    for at, colour in zip(
        (bar + end, bar - end, hand), [*COLOURS.values(), (20,) * 3], strict=True
    ):
        cv2.circle(frame, np.rint([16 * at.real, 16 * at.imag]).astype(int), 64, colour, -1, 16, 4)
    return frame


def episode(bar, heading):
    times, stops = np.arange(34), [0, 12, 14, 30, 33]
    hands = np.interp(times, stops, [HOME, bar, bar, PLACE, PLACE])
    turns, held = np.interp(times, stops, [0, heading, heading, 0, 0]), times.clip(14)
    frames = np.array([*map(frame_of, hands, hands[held], turns[held])])
    joints = np.array([*map(joints_at, hands, turns)])
    arrays = {"joints": joints, "action": np.vstack([joints[1:], joints[-1]])}
    columns = dict.fromkeys(arrays, NAMES)
    return SourceEpisode(
        34, {"top": camera(frames)}, arrays, columns=columns, fps=10, instruction=WORDS
    )


def write_urdf_and_clicks(folder):
    urdf = '<robot name="arm"><link name="0"/>'
    for n, name in enumerate(("shoulder", "elbow", "wrist")):
        urdf += f"""<link name="{n + 1}"/><joint name="{name}" type="revolute"><axis xyz="0 0 1"/>
        <parent link="{n}"/><child link="{n + 1}"/><origin xyz="{LINK / METRE * bool(n)} 0 0"/>
        <limit lower="-4" upper="4" effort="1" velocity="1"/></joint>"""
    (folder / "arm.urdf").write_text(f"{urdf}</robot>")
    click = {
        "episode": 0,
        "step": 0,
        "camera": "top",
        "points": {"red": [48, 60], "blue": [32, 60]},
    }
    (folder / "points.json").write_text(json.dumps({"frames": [click]}))
