"""Which instructions learn from each other's demonstrations."""

from dataclasses import replace

import numpy as np
import pytest

from support.blocks import Blocks, tables_of
from support.geometry import TARGETS
from trackpolicy.points.geometry.replay import Replay
from trackpolicy.points.geometry.sharing import shared

PLACES, PLATE = np.array([(-14.0, -6, 0), (14, -10, 0)]), np.array([0.0, 14, 0])
RED, BLUE = "pick up the red block", "pick up the blue block"


def lent(second, height=0):
    places = PLACES + np.array([(0, 0, 0), (0, 0, height)])
    pairs = [Blocks(places).demonstrate([(n, PLATE)], t) for n, t in enumerate((RED, second))]
    return shared(*tables_of(*zip(*pairs, strict=True)), [RED, second])


@pytest.mark.parametrize("block", [0, 1])
def test_a_demonstration_with_one_block_serves_the_other(block):
    *tables, texts = lent(BLUE)
    world = Blocks([(-20, 6, 0), (18, 2, 0)])
    assert texts == [RED, BLUE, BLUE, RED]

    world.run(Replay(*tables, TARGETS), 120, allowed=[False, False, block == 1, block == 0])

    assert world.taken == [block] and world.places[block] == pytest.approx(PLATE, abs=1)


def test_an_instructions_own_demonstration_is_preferred():
    *tables, texts = lent(BLUE)

    world = Blocks([(-14, 9, 0), (1, -8, 0)])

    assert (
        world.run(Replay(*tables, TARGETS), 1, allowed=[t == BLUE for t in texts]).memory.demo == 1
    )


def test_a_point_of_another_instruction_is_neither_the_object_nor_the_goal():
    demo, actions = Blocks([PLACES[0], PLATE]).demonstrate([(0, PLATE)])
    twice = replace(demo, xy=np.tile(demo.xy, (2, 1)), visible=np.tile(demo.visible, 2))

    marks = tables_of([replace(twice, widths=np.full(4, 160), foreign=(0, 1))], [actions])[1].marks

    assert marks[0].nonzero().tolist() == [[0, 2], [1, 3]]


def test_a_block_beside_the_goal_is_not_taken_for_it():
    world = Blocks([PLACES[0], PLATE, np.add(PLATE, (10, 0, 0))])
    demo, actions = world.demonstrate([(0, PLATE)])

    assert tables_of([demo], [actions])[1].marks[0, 1].tolist() == [False, True, False]


@pytest.mark.parametrize(("second", "height"), [("push over the blue block", 0), (BLUE, 6)])
def test_another_verb_or_another_height_is_another_task(second, height):
    assert lent(second, height)[2] == [RED, second]
