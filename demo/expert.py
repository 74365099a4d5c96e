"""A scripted demonstrator, which reads the scene's true state."""

from typing import NamedTuple

import numpy as np

from trackpolicy.demo.drawing import PAD, Layout
from trackpolicy.demo.scene import SPEED, DemoScene, limit

_LINGER = 2  # steps spent on the block after grabbing it, a margin for a hastier imitator
_WOBBLE = 0.12  # spread of the execution error, as a share of the move


class Demonstration(NamedTuple):
    layouts: list[Layout]  # what was seen before each action
    actions: np.ndarray  # float32 (T, 2)
    success: bool


class Expert:
    """For one episode: head for the block, wait for the magnet, and head for the pad."""

    def __init__(self) -> None:
        self._held_for = 0

    def __call__(self, layout: Layout) -> np.ndarray:
        self._held_for += layout.holding
        goal = PAD if self._held_for > _LINGER else layout.block
        return (layout.gripper + limit(goal - layout.gripper, SPEED)).astype(np.float32)


def demonstrate(
    start_seed: int, rng: np.random.Generator, two_goals: bool = False
) -> Demonstration:
    """The expert's, with an unsteady hand.

    The actions recorded are the intended ones, so they show how to recover from drifting.
    """
    scene, expert = DemoScene(two_goals), Expert()
    scene.reset(seed=start_seed)
    layouts, actions = [], []
    while True:
        layouts.append(layout := scene.layout)
        actions.append(expert(layout))
        wobble = rng.normal(size=2) * _WOBBLE * np.linalg.norm(actions[-1] - layout.gripper)
        _, _, terminated, truncated, info = scene.step(actions[-1] + wobble)
        if terminated or truncated:
            return Demonstration(layouts, np.array(actions), info["is_success"])
