"""Two stages: the first block goes on a mark, and the second on top of it."""

from dataclasses import replace

import numpy as np
import pytest

from support.blocks import Blocks, tables_of
from support.geometry import TARGETS
from trackpolicy.points.geometry.contacts import find_contacts
from trackpolicy.points.geometry.replay import Replay
from trackpolicy.points.geometry.stages import find_stages

FIRST, SECOND, MARK = range(3)
ON_TOP = np.array([0, 0, 4])
NEW = np.array([(-22.0, 4, 0), (20, -16, 0), (6, 18, 0)])


def stacking(seed, stages=2):
    jitter = np.random.default_rng(seed).uniform(-5, 5, (3, 3)) * (1, 1, 0)
    world = Blocks(jitter + np.array([(-14, -6, 0), (14, -10, 0), (0, 12, 0)]))
    mark = world.places[MARK].copy()
    return world.demonstrate([(FIRST, mark), (SECOND, mark + ON_TOP)][:stages])


@pytest.fixture(scope="module")
def replay():
    demos, actions = zip(*map(stacking, range(4)), strict=True)
    cuts = [(k, *cut) for k, own in enumerate(find_stages(demos)) for cut in enumerate(own)]
    stages = [replace(demos[k].at(steps), stage=stage) for k, stage, steps in cuts]
    return Replay(*tables_of(stages, [actions[k][steps] for k, _, steps in cuts]), TARGETS)


def is_stacked(world):
    return np.allclose(world.places[:2] - world.places[MARK], [(0, 0, 0), ON_TOP], atol=1)


def test_a_stage_ends_between_the_release_and_the_next_grasp():
    demo, _ = stacking(0)

    ((first, second),) = find_stages([demo])

    assert [first[0], first[-1], second[-1]] == [0, second[0], len(demo.hand) - 1]
    assert demo.switches[1] < second[0] < demo.switches[2] and demo.hand[second[0], 2] > 10


def test_a_demonstration_with_other_stages_than_the_rest_has_none():
    demos = [stacking(0)[0], stacking(1, stages=1)[0], stacking(2)[0]]

    assert [*map(len, find_stages(demos))] == [2, 0, 2]


def test_a_gripper_that_starts_closed_grasps_when_it_closes_again():
    demo, _ = stacking(0, stages=1)
    closed = replace(demo, grip=np.maximum(demo.grip, np.arange(len(demo.grip))[:, None] < 4))

    assert closed.grasp == demo.grasp == demo.switches[0]
    assert [*map(len, find_stages([closed]))] == [1]
    assert find_contacts([closed])[0].object == [FIRST]


def test_a_gripper_that_closes_slowly_grasps_once():
    demo, _ = stacking(0, stages=1)
    steps = np.arange(len(demo.grip))[:, None]
    xy = np.where(steps[..., None] < 35, demo.xy[:1], demo.xy[-1:])
    slow = replace(demo, grip=np.minimum(steps / 32, 1), xy=xy)

    assert (slow.grasp, slow.switches) == (29, [32])


def test_it_does_one_stage_after_the_other(replay):
    world = Blocks(NEW).run(replay, 250, until=lambda: False)

    assert is_stacked(world) and world.taken == [FIRST, SECOND] and world.memory.progress == 1


def test_it_skips_a_stage_that_it_sees_done(replay):
    world = Blocks(NEW[[MARK, SECOND, MARK]])

    assert world.run(replay, 1).memory.progress > 0.5
    assert is_stacked(world.run(replay, 120)) and world.taken == [SECOND]


def test_it_goes_back_when_a_stage_is_undone(replay):
    world = Blocks(NEW)
    world.run(replay, 200, until=lambda: world.memory.stage == 1)

    world.places[FIRST] = (-12, 6, 0)

    assert is_stacked(world.run(replay, 250)) and world.taken == [FIRST, FIRST, SECOND]
