"""Warped replay as a policy. Its weights are the demonstrations, and it needs no training."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from trackpolicy.common.errors import InputError
from trackpolicy.common.terminal import some
from trackpolicy.datasets.spec.batch import Batch
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.datasets.spec.instructions import words_of
from trackpolicy.points.geometry.control import Control
from trackpolicy.points.geometry.landmarks import Landmarks
from trackpolicy.points.geometry.memory import Memory, Sight
from trackpolicy.points.geometry.replay import Replay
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
        self.instructions, self._words = instructions, [*map(words_of, instructions)]
        self.memory_size = Memory.size(sum(len(p.names) for p in spec.found_points.values()))
        for name in _TABLES:
            self.register_buffer(name, torch.zeros(0))
        self.register_load_state_dict_pre_hook(_take_shapes)

    def plan(self, batch: Batch, generator: torch.Generator) -> Plan:
        spec, control = self.spec, self.control
        routes = Routes._make(map(self.get_buffer, Routes._fields))
        landmarks = Landmarks._make(map(self.get_buffer, Landmarks._fields))
        state, arm, heading = batch.obs[control.key][:, -1], control.arm, None
        hand = (
            arm.pose(state[:, arm.state]).position
            if arm
            else state[:, control.hand] / control.centimetre
        )
        if control.wrist and control.wrist.reading:
            key, column, radian = control.wrist.reading
            heading = batch.obs[key][:, -1, column] / radian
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
            heading,
        )
        count = spec.n_latency_steps + spec.horizon - spec.n_obs_steps + 1
        actions, memories, places, waypoints = Replay(routes, landmarks, control)(
            sight, Memory.unpacked(batch.memory), count
        )
        places = places[..., : control.axes] * control.centimetre
        return Plan(actions[:, spec.n_latency_steps :], memories, places, waypoints)

    def _meant(self, text: str) -> list[bool]:
        """For each demonstration, whether it has this instruction. One word can change a task."""
        if not self.spec.uses_language:
            return [True] * len(self.instructions)
        asked = words_of(text)
        if not any(meant := [asked == own for own in self._words]):
            raise InputError(
                f"The instruction {text!r:.80} is none of those that were demonstrated, which are "
                f"{some([repr(each) for each in sorted({*self.instructions})])}."
            )
        return meant


def _take_shapes(network: ReplayNetwork, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """The tables are as large as the demonstrations that they hold."""
    for name in (name for name in _TABLES if prefix + name in state):
        setattr(network, name, torch.empty_like(state[prefix + name]))
