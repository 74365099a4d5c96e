"""`Policy.act` as tensor operations: it joins the chunks as `Schedule` does."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from trackpolicy.datasets.spec.arrays import where
from trackpolicy.policy.deploy.graph import PolicyGraph
from trackpolicy.policy.deploy.policy import Policy

SCHEDULE = "schedule"


class ActingGraph(PolicyGraph):
    """One call gives the actions that `act` takes until it plans again.

    A schedule (1 + T, A + 1) has the last action and then those that are planned, each with the
    number of plans that went into it. So zeros begin an episode.
    """

    def __init__(self, policy: Policy, history: dict[str, np.ndarray]) -> None:
        super().__init__(policy, history)
        self.steps_between_calls = policy.steps_between_plans
        self.schedule_shape = 1 + policy.n_planned_steps, len(policy.limits.low) + 1

    def _actions(
        self, chunk: Tensor, now: dict[str, Tensor], inputs: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        steps, limits = self.steps_between_calls, self._policy.limits
        actions, plans = inputs[SCHEDULE][:, :-1], inputs[SCHEDULE][:, -1:]
        has_begun, befores = plans[0] > 0, (actions[:1], None)
        later, first = (self._decoded(chunk, now, each)[0] for each in befores)
        new = torch.where(has_begun, later, first)
        joined = self._joined(torch.where(plans[1:] > 0, actions[1:], new), new, plans[1:])
        later, first = (limits.apply(joined[None, :steps], each, now)[0] for each in befores)
        taken = torch.where(has_begun, later, first)
        rest = torch.cat([joined, plans[1:] + 1], 1)[steps:]
        schedule = torch.cat([pad(taken[:, -1], (0, 1), value=1), pad(rest, (0, 0, 0, steps))])
        return {"actions": taken, f"next_{SCHEDULE}": schedule}

    def _joined(self, old: Tensor, new: Tensor, plans: Tensor) -> Tensor:
        """(T, A) each, where `old` is the mean of `plans` (T, 1)."""
        policy, numbers = self._policy, torch.arange(len(new), dtype=new.dtype)
        limits, old = policy.limits, policy.rotations.nearest(old, new)
        if policy.ensembling is None:
            share = ((numbers[:, None] + 1) / (limits.blend + 1)).clamp(max=1)
            switches = limits.envelope.switches if limits.envelope else []
            return where(switches, new, old + share * (new - old))
        total = (torch.exp(-policy.ensembling * numbers) * (numbers <= plans)).sum(1, keepdim=True)
        return old + (new - old) * torch.exp(-policy.ensembling * plans) / total
