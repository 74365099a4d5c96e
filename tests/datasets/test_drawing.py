import numpy as np
import pytest

from trackpolicy.datasets.drawing import draw_tracks

BLACK = np.zeros((64, 96, 3), np.uint8)
RED = (255, 0, 0)
SHOWN = np.ones((1, 1), bool)


def centre_of_ink(image):
    ink = image[..., 0].astype(float)
    rows, columns = np.indices(ink.shape)
    return np.array([(ink * columns).sum(), (ink * rows).sum()]) / ink.sum()


@pytest.mark.parametrize("xy", [(20, 30), (20.25, 30.75), (70.5, 9.1)])
def test_a_dot_lies_at_its_sub_pixel_position(xy):
    image = draw_tracks(BLACK, np.array([[xy]]), SHOWN, RED)

    assert image.shape == (256, 384, 3)
    np.testing.assert_allclose((centre_of_ink(image) + 0.5) / 4 - 0.5, xy, atol=0.1)


def test_the_frame_is_left_as_it_was():
    frame = np.zeros((300, 300, 3), np.uint8)
    image = draw_tracks(frame, np.array([[[9.0, 9.0]]]), SHOWN)
    assert image.shape == frame.shape
    assert image.any()
    assert not frame.any()


def test_a_trail_breaks_where_the_point_is_hidden():
    xy = np.array([[[x, 30.0]] for x in (10, 30, 50, 70, 90)])
    visible = np.array([1, 1, 0, 1, 1], bool)[:, None]

    row = draw_tracks(BLACK, xy, visible, RED, height=64)[30, :, 0]

    assert (row[[20, 40, 60, 80]] > 0).tolist() == [True, False, False, True]


@pytest.mark.parametrize(("now", "column"), [(0, 42), (-1, 202)])
def test_the_dot_marks_the_present(now, column):
    xy = np.array([[[10.0, 30.0]], [[50.0, 30.0]]])
    image = draw_tracks(BLACK, xy, np.ones((2, 1), bool), RED, now=now)
    assert abs(image[..., 0].sum(axis=0).argmax() - column) <= 1


def test_each_point_has_its_colour():
    xy = np.array([[[10.0, 10.0], [50.0, 50.0]]])
    image = draw_tracks(BLACK, xy, np.ones((1, 2), bool), np.array([RED, (0, 0, 255)]))
    assert [image[42, 42].tolist(), image[202, 202].tolist()] == [[255, 0, 0], [0, 0, 255]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("xy", [[[np.nan, 1]], [[1e30, -np.inf]], [[-5, 5]], np.empty((0, 2))])
def test_points_with_no_place_on_the_frame_draw_nothing(xy):
    xy = np.array([xy, xy], np.float32)
    assert not draw_tracks(BLACK, xy, np.ones(xy.shape[:2], bool)).any()
