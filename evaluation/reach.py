"""The reach test: with the scene as an episode began, where does the policy close the gripper?

An ideal arm follows the commands, so errors compound as they would on a robot. The frames stay
those of the first step, which is unfair to a policy that steers by seeing its own arm.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trackpolicy.datasets.spec.envelope import Envelope
from trackpolicy.evaluation.kinds import POSITION, Kind
from trackpolicy.evaluation.recorded import ResampledEpisode, grasp_step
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
    episode: ResampledEpisode,
    others: Sequence[ResampledEpisode],
    kinds: Mapping[str, Kind],
    grippers: Mapping[Column, tuple[int, np.ndarray]],
) -> dict[str, Any]:
    """Of an episode with a grasp. `grippers` maps columns of the state to the action's."""
    envelope = policy.limits.envelope
    assert envelope

    def grasp(each: ResampledEpisode) -> int | None:
        return grasp_step(each.actions, each.actions[0], kinds, envelope)

    step = grasp(episode)
    assert step is not None
    (seen,) = episode.observations(list(policy.inputs), 1)
    seen = {key: values.copy() for key, values in seen.items()}
    follows = {(c[0], c[1]): (n, np.array([1, 0])) for n, c in enumerate(envelope.follows) if c}
    for _ in range(_PATIENCE * (step + policy.n_action_steps)):
        action = policy.act(seen).astype(float)
        if closes := grasp_step(action, episode.actions[0], kinds, envelope) is not None:
            break
        for (key, column), (dimension, line) in {**grippers, **follows}.items():
            seen[key].reshape(-1)[column] = np.polyval(line, action[0, dimension])

    def distance(place: np.ndarray) -> float:
        return float(kinds[POSITION].distances(place, episode.actions[[step]])[0])

    alike = [each for each in others if each.instruction == episode.instruction] or others
    grasps = [each.actions[at] for each in alike if (at := grasp(each)) is not None]
    usual = envelope.rotations.centre(np.array(grasps))[None] if grasps else None
    return {
        "episode": episode.episode.id,
        "instruction": episode.instruction,
        "closes": closes,
        "place": action[0, kinds[POSITION].dimensions].tolist(),
        "distance": distance(action),
        "mean_grasp_distance": None if usual is None else distance(usual),
    }
