"""Warped replay as a policy. Its weights are the demonstrations, and it needs no training."""

import re
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from trackpolicy.common.errors import InputError
from trackpolicy.common.terminal import some
from trackpolicy.datasets.spec.batch import Batch
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.points.geometry.control import Control
from trackpolicy.points.geometry.landmarks import Landmarks
from trackpolicy.points.geometry.memory import Memory
from trackpolicy.points.geometry.replay import Replay, Sight
from trackpolicy.points.geometry.routes import Routes
from trackpolicy.policy.networks.base import Network, Plan

_TABLES = (*Routes._fields, *Landmarks._fields)


class ReplayNetwork(Network):
    encodes_actions = False

    def __init__(
        self,
        spec: DataSpec,
        control: dict[str, Any],
        grips: list[tuple[str, int, float]],
        instructions: list[str],
    ) -> None:
        """`grips` has the input, the column and the range of each number of the gripper's state.

        There is an instruction for each demonstration. The tables come with `load_state_dict`.
        """
        super().__init__(spec)
        self.control, self._grips = Control.from_json(control), grips
        self.instructions = instructions
        self.memory_size = Memory.size(sum(len(p.names) for p in spec.found_points.values()))
        for name in _TABLES:
            self.register_buffer(name, torch.zeros(0))
        self.register_load_state_dict_pre_hook(_take_shapes)

    def plan(self, batch: Batch, generator: torch.Generator) -> Plan:
        spec, control = self.spec, self.control
        routes = Routes._make(map(self.get_buffer, Routes._fields))
        landmarks = Landmarks._make(map(self.get_buffer, Landmarks._fields))
        hand = batch.obs[control.key][:, -1, control.hand] / control.centimetre
        grips = [batch.obs[key][:, -1, n, None] / span for key, n, span in self._grips]
        xy = torch.cat([batch.obs[key][:, -1] for key in spec.found_points], 1)
        depths = [batch.obs[each.depth][:, -1] for each in spec.found_points.values() if each.depth]
        sight = Sight(
            functional.pad(hand, (0, 3 - control.axes)),
            torch.cat([hand[:, :0], *grips], 1),
            xy,
            torch.cat(depths, 1) if depths else 0 * xy[..., 0],
            torch.cat([batch.visible[key][:, -1] for key in spec.found_points], 1),
            torch.tensor([*map(self._meant, batch.instruction)], device=hand.device),
        )
        count = spec.n_latency_steps + spec.horizon - spec.n_obs_steps + 1
        actions, memories, places, waypoints = Replay(routes, landmarks, control)(
            sight, Memory.unpacked(batch.memory), count
        )
        places = places[..., : control.axes] * control.centimetre
        return Plan(actions[:, spec.n_latency_steps :], memories, places, waypoints)

    def _meant(self, text: str) -> list[bool]:
        """For each demonstration, whether its instruction is the one that is most like `text`."""
        if not self.spec.uses_language:
            return [True] * len(self.instructions)
        asked, known = _words(text), {*self.instructions}
        shares = {
            each: len(asked & _words(each)) / (len(asked | _words(each)) or 1) for each in known
        }
        best = known & {text} or {each for each in known if shares[each] == max(shares.values())}
        if len(best) > 1 or not (text in known or max(shares.values())):
            raise InputError(
                f"The instruction {text!r:.80} does not tell which demonstrations to follow. "
                f"They have {some([repr(each) for each in sorted(known)])}."
            )
        return [each in best for each in self.instructions]


def _words(text: str) -> set[str]:
    return {*re.findall(r"\w+", text.casefold())}


def _take_shapes(network: ReplayNetwork, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """The tables are as large as the demonstrations that they hold."""
    for name in (name for name in _TABLES if prefix + name in state):
        setattr(network, name, torch.empty_like(state[prefix + name]))
