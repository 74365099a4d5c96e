"""The steps of a rollout at which a person took over from the policy."""

import numpy as np

from trackpolicy.datasets.recording import Recording
from trackpolicy.datasets.spec.fields import INTERVENTIONS


def interventions(episode: Recording) -> np.ndarray | None:
    """bool (T,), or None for a plain demonstration."""
    key = next((key for key in INTERVENTIONS if key in episode.keys), None)
    return np.max(episode.array(key).reshape(len(episode), -1) != 0, axis=1) if key else None
