import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from support.spots import ELL, drawn, scene
from trackpolicy.datasets.errors import InputError
from trackpolicy.points import Points
from trackpolicy.points.finders.patches import PatchFinder
from trackpolicy.points.finders.rigid import RigidFinder
from trackpolicy.points.learning import finder_name
from trackpolicy.points.model import PointModel, load_models, save_models

START = {"cup": (15.0, 20.0), "bowl": (45.0, 30.0)}
places = st.tuples(st.floats(8, 30), st.floats(8, 55))


def learn(finder, frame, clicks, others=None):
    learned = finder.learn([*clicks], [(frame, Points.clicked(clicks))], [others or [frame]])
    return PointModel(finder_name(finder), [*clicks], learned)


def follow(model, frames):
    return Points.stack(map(model.follow(), frames))


def ell(centre, angle):
    corners = centre + ELL * np.exp(1j * angle)
    return drawn([((40, 120, 60), corners)]), np.column_stack([corners.real, corners.imag])


@pytest.fixture(scope="module")
def patches():
    return learn(PatchFinder(), scene(**START), START)


@pytest.fixture(scope="module")
def rigid():
    frame, corners = ell(30 + 30j, 0)
    others = [ell(28 + 34j + n / 7, n)[0] for n in range(20)]
    return learn(RigidFinder(), frame, dict(zip("abcdef", corners, strict=True)), others)


@given(places, places)
@example((9, 20), (9, 10.45))  # at the end of a long climb
def test_a_point_is_found_to_a_fraction_of_a_pixel_wherever_it_jumps(patches, first, second):
    found = follow(patches, [scene(cup=xy, bowl=(50, 12.4)) for xy in (first, second)])

    assert found.visible.all()
    assert np.abs(found.xy[0] - [first, (50, 12.4)]).max() < 0.25
    assert np.abs(found.xy[1, 0] - second).max() < 0.4


def test_a_hidden_point_says_so_stays_put_and_is_found_again(patches):
    frames = [scene(**START), scene(bowl=START["bowl"]), scene(**START | {"cup": (30, 50)})]

    found = follow(patches, frames)

    assert found.visible.tolist() == [[True, True], [False, True], [True, True]]
    assert found.confidence[1, 0] < 0.5 < 0.95 < found.confidence[2, 0]
    assert found.xy[:, 0] == pytest.approx(np.array([(15, 20), (15, 20), (30, 50)]), abs=0.25)


def test_a_larger_frame_gives_points_in_its_own_pixels():
    large = [scene(cup=xy).repeat(5, 0).repeat(5, 1) for xy in [(15, 20), (40, 33)]]

    found = follow(learn(PatchFinder(), large[0], {"cup": (77, 102)}), large)

    assert found.xy[1, 0] == pytest.approx([202, 167], abs=1)


@given(st.floats(0, 2 * np.pi), st.floats(20, 44), st.floats(20, 44))
def test_a_rigid_object_is_found_at_any_angle(rigid, angle, x, y):
    frame, corners = ell(complex(x, y), angle)

    found = follow(rigid, [frame, drawn([])])

    assert found.visible[0].all() and not found.visible[1].any()
    assert np.abs(found.xy - corners).max() < 0.4


def test_a_rigid_object_needs_two_points():
    with pytest.raises(InputError, match="two or more points"):
        learn(RigidFinder(), scene(**START), {"cup": (0, 0)})


def test_saved_models_find_the_same_points(patches, rigid, tmp_path):
    models, frames = {"a.b": patches, "c": rigid}, [scene(**START), ell(33 + 30j, 2)[0]]
    save_models(file := tmp_path / "points.npz", models)

    for camera, model in load_models(file, ()).items():
        assert model.names == models[camera].names
        assert np.array_equal(follow(model, frames).xy, follow(models[camera], frames).xy)
    file.write_bytes(file.read_bytes()[:-30])
    with pytest.raises(InputError, match="damaged"):
        load_models(file, ())


def test_points_map_their_names_to_single_points():
    some = [Points.clicked({"cup": (1, 2 + step), "bowl": (3, 4)}) for step in range(3)]

    points = Points.stack(some)

    xy, confidence, visible = points["cup"]
    assert [*points] == ["cup", "bowl"] and "plate" not in points
    assert xy.tolist() == [[1, 2], [1, 3], [1, 4]] and confidence.tolist() == [1] * 3
    assert visible.all() and points.as_segment().groups.tolist() == ["cup", "bowl"]


@pytest.mark.parametrize(
    ("found", "message"),
    [({"bowl": (1, 1)}, r"the points \['cup'\]"), ({"cup": (np.nan, 1)}, "a finite place")],
)
def test_what_a_finder_gives_is_checked(monkeypatch, found, message):
    monkeypatch.setattr(PatchFinder, "follow", lambda *_: lambda frame: Points.clicked(found))
    with pytest.raises(InputError, match=message):
        follow(PointModel(finder_name(PatchFinder()), ["cup"], {}), [scene()])
