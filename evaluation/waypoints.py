"""Whether warped replay heads for where a person really went, in episodes that it has not seen.

A replay keeps to its own route and pace, so its distance from the recorded actions says little.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trackpolicy.evaluation.recorded import ResampledEpisode
from trackpolicy.policy import Policy
from trackpolicy.policy.networks.replay import ReplayNetwork

_LOOKED_AT = 5  # steps, in which objects settle and the hand may uncover them


def waypoint_errors(policy: Policy, episodes: Sequence[ResampledEpisode]) -> dict[str, Any]:
    """Centimetres from the planned contact and release to each episode's recorded path."""
    if not isinstance(network := policy.network, ReplayNetwork):
        return {}
    control, errors = network.control, []
    for episode in episodes:
        actor = policy.clone()
        actor.limits.observations = "ignore"
        for seen in episode.observations([*policy.inputs], min(_LOOKED_AT, len(episode))):
            actor.act(seen)
        assert actor.last_plan and actor.last_plan.waypoints is not None
        planned = actor.last_plan.waypoints[0].cpu().numpy()
        path = control.in_centimetres(episode.array(control.key))
        errors.append(np.linalg.norm(path - planned[:, None], axis=2).min(axis=1).tolist())
    contact, release = zip(*errors, strict=True)
    return {"waypoints": {"contact": [*contact], "release": [*release]}}
