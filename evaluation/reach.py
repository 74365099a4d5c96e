"""The reach test: with the scene as an episode began, where does the policy close the gripper?

An ideal arm follows the commands, so errors compound as they would on a robot. The frames stay
those of the first step, which is unfair to a policy that steers by seeing its own arm.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trackpolicy.datasets.spec.envelope import Envelope
from trackpolicy.evaluation.kinds import POSITION, Kind
from trackpolicy.evaluation.recorded import Recorded, grasp_step
from trackpolicy.policy import Policy

Column = tuple[str, int]  # of an input

_PATIENCE = 2  # times the steps that the demonstration took


def can_reach(kinds: Mapping[str, Kind], envelope: Envelope) -> bool:
    """Whether actions are poses or joint positions, which the policy's state shows."""
    if POSITION not in kinds:
        return False
    own = kinds[POSITION].dimensions
    return not {*own} & {*envelope.velocities} and envelope.followed[own].mean() > 0.5


def reach(
    policy: Policy,
    episode: Recorded,
    others: Sequence[Recorded],
    kinds: Mapping[str, Kind],
    grippers: Mapping[Column, tuple[int, np.ndarray]],
) -> dict[str, Any]:
    """Where an episode works no gripper, its end stands for its grasp.

    `grippers` gives for a column of the state its action's dimension, and a line from that to it.
    """
    envelope = policy.limits.envelope
    assert envelope
    recorded = episode.actions
    goal = grasp_step(recorded, recorded[0], kinds, envelope)
    (seen,) = episode.observations(list(policy.inputs), 1)
    seen = {key: values.copy() for key, values in seen.items()}
    follows = {tuple(column): (n, (1, 0)) for n, column in enumerate(envelope.follows) if column}
    closes = False
    for _ in range(len(episode) if goal is None else _PATIENCE * (goal + policy.n_action_steps)):
        action = policy.act(seen).astype(float)
        if closes := goal is not None and grasp_step(action, recorded[0], kinds, envelope) == 0:
            break
        for (key, column), (dimension, line) in {**grippers, **follows}.items():
            seen[key].reshape(-1)[column] = np.polyval(line, action[0, dimension])

    def place(each: Recorded) -> np.ndarray:
        step = grasp_step(each.actions, each.actions[0], kinds, envelope)
        return each.actions[[-1 if step is None else step]]

    alike = [each for each in others if each.instruction == episode.instruction] or others
    usual = envelope.rotations.centre(np.vstack([*map(place, alike)]))[None] if alike else None
    distances = kinds[POSITION].distances
    return {
        "episode": episode.episode.id,
        "instruction": episode.instruction,
        "closes": None if goal is None else bool(closes),
        "distance": float(distances(action, place(episode))[0]),
        "mean_grasp_distance": None
        if usual is None
        else float(distances(usual, place(episode))[0]),
    }
