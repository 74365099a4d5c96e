"""What warping reads of a run's training episodes: the hand, the gripper, and their commands."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from trackpolicy.common.terminal import some
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.datasets.spec.envelope import GRIPPER_NAME
from trackpolicy.datasets.spec.fields import ACTION
from trackpolicy.datasets.spec.instructions import words_of
from trackpolicy.datasets.windows import WindowDataset
from trackpolicy.pipeline.points import Owners
from trackpolicy.points.geometry import CannotWarp
from trackpolicy.points.geometry.contacts import Demonstration, by_task, find_contacts
from trackpolicy.points.geometry.control import Control, find_control
from trackpolicy.points.geometry.corrections import spliced
from trackpolicy.points.geometry.robot import Robot
from trackpolicy.points.geometry.scene import Scene
from trackpolicy.points.geometry.stages import find_stages
from trackpolicy.points.geometry.tables import Commands
from trackpolicy.points.geometry.turning import object_headings, symmetry, varies
from trackpolicy.points.geometry.urdf import read_arm
from trackpolicy.points.geometry.wrist import possible_wrists

log = logging.getLogger(__name__)

_LEAST_GRIP = 0.3  # of its largest reading: the range of a gripper that hardly moved
_METRE = 0.01  # a centimetre, as a URDF has it


@dataclass(frozen=True)
class Origin:
    """Where a demonstration was recorded."""

    episode: int  # its number among the training episodes
    steps: np.ndarray  # int (T,)
    actions: np.ndarray  # (T, A)


class Recorded:
    """`origins` has one entry for each episode, and after `edit` one for each demonstration."""

    def __init__(
        self, spec: DataSpec, windows: WindowDataset, robot: Robot, owners: Owners
    ) -> None:
        found = spec.found_points.values() if spec.uses_language else ()
        self._owners = [owners.get((each.camera, name)) for each in found for name in each.names]
        self._windows, self._robot = windows, spec.embodiments[0]
        keys = [key for key, shape in spec.fields.arrays.items() if len(shape) == 1]
        self._states = states = {key: [*windows.episode_arrays(key)] for key in keys}
        for key in (key for key, own in states.items() if len(own) < len(windows.records)):
            raise CannotWarp(f"some of them lack {key!r}")
        self._names = {k: self._robot.schema.arrays[k].columns or () for k in (*keys, ACTION)}
        actions = [*windows.episode_arrays(ACTION)]
        if robot.urdf:
            every = {key: np.vstack(own) for key, own in states.items()}
            names = {key: self._names[key] for key in keys}
            key, arm = read_arm(robot, every, np.vstack(actions), names, self._names[ACTION])
            places = slice(actions[0].shape[1], actions[0].shape[1] + 3)
            control = Control(key, slice(0, 3), places, None, 0, _METRE, arm=arm)
            actions = [np.hstack([a, arm.positions(a[:, arm.action]) * _METRE]) for a in actions]
        else:
            control = find_control(states, self._names, actions)
        self.control = control._replace(stride=windows.stride)
        self.hands = [control.in_centimetres(each.astype(float)) for each in states[control.key]]
        self.axes = [
            control.arm and control.arm.axes(each[:, control.arm.state])
            for each in states[control.key]
        ]
        self.origins = [Origin(n, np.arange(len(own)), own) for n, own in enumerate(actions)]
        # The input, the column and the range of each number of the gripper's state.
        self.grips = [
            (key, number, float(max(np.ptp(values), _LEAST_GRIP * abs(values).max(), 1e-6)))
            for key, own in states.items()
            for number, values in enumerate(np.vstack(own).T)
            if GRIPPER_NAME.search(f"{key} {''.join(self._names[key][number : number + 1])}")
        ]
        self.readings = [
            np.hstack([hand[:, :0], *(states[key][k][:, [n]] / s for key, n, s in self.grips)])
            for k, hand in enumerate(self.hands)
        ]

    def edit(self, demos: list[Demonstration]) -> list[Demonstration]:
        """From one for each episode, one for each stage, without a policy's failures."""
        for k, demo in enumerate(demos):
            own = (None, words_of(demo.instruction))
            if own[1] in self._owners:
                demos[k] = replace(
                    demo, foreign=tuple(p for p, o in enumerate(self._owners) if o not in own)
                )
        contacts = find_contacts(demos) if self._windows.marks else []
        for k, marks in self._windows.marks.items():
            actions = self.origins[k].actions
            demos[k], actions, steps = spliced(demos[k], contacts[k], marks, actions, self.control)
            self.origins[k] = Origin(k, steps, actions)
        stages, wholes = find_stages(demos), self.origins
        if odd := [self._windows.records[k].id for k, own in enumerate(stages) if not own]:
            log.warning(f"Left out, as they show other stages than the rest do: {some(odd)}")
        cuts = [(k, n, steps) for k, own in enumerate(stages) for n, steps in enumerate(own)]
        self.origins = [Origin(k, wholes[k].steps[s], wholes[k].actions[s]) for k, _, s in cuts]
        return [replace(demos[k].at(steps), stage=number) for k, number, steps in cuts]

    @property
    def commands(self) -> Commands:
        actions = [each.actions for each in self.origins]
        return Commands(self.control, actions, self._robot.velocities, self._robot.grippers)

    def turning_commands(self, scene: Scene) -> Commands:
        """With the wrist by which the hand turned with its object in most tasks, if it did."""
        tasks, commands = by_task(scene.demos), self.commands
        contacts = [[scene.contacts[number] for number in own] for own in tasks]
        objects = [
            object_headings([scene.demos[number] for number in own], met, scene.pinholes)
            for own, met in zip(tasks, contacts, strict=True)
        ]
        if not any(map(varies, objects)):
            return commands
        states = {
            k: [own[o.episode][o.steps] for o in self.origins] for k, own in self._states.items()
        }
        names, best = self._names, commands
        for wrist, headings in possible_wrists(
            states, names, commands.actions, names[ACTION], self.control.arm
        ):
            sides = np.zeros(len(scene.demos), int)
            for own, met, turned in zip(tasks, contacts, objects, strict=True):
                hands = [headings[n][contact.step] for n, contact in zip(own, met, strict=True)]
                sides[own] = symmetry(turned, np.array(hands))
            if np.count_nonzero(sides) > np.count_nonzero(best.symmetries):
                best = commands._replace(
                    control=self.control._replace(wrist=wrist),
                    velocities=[*commands.velocities, *(wrist.columns if wrist.reading else ())],
                    headings=headings,
                    symmetries=sides.tolist(),
                )
        if not best.control.wrist:
            log.info("The hand will not turn with the object, as it is not clearly seen to do so")
        return best
