import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from support.spots import ELL, drawn, scene
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.points.finder import Points
from trackpolicy.datasets.points.matching import Picture
from trackpolicy.datasets.points.models import load_models, save_models
from trackpolicy.preprocess.points.learning import learn_patches
from trackpolicy.preprocess.points.rigid import learn_rigid

START = {"cup": (15.0, 20.0), "bowl": (45.0, 30.0)}
places = st.tuples(st.floats(8, 30), st.floats(8, 55))


def follow(model, frames):
    return Points.stack(map(model.finder(), frames))


def ell(centre, angle):
    corners = centre + ELL * np.exp(1j * angle)
    return drawn([((40, 120, 60), corners)]), np.column_stack([corners.real, corners.imag])


@pytest.fixture(scope="module")
def patches():
    picture = Picture(scene(**START))
    return learn_patches([(picture, {k: np.array(xy) for k, xy in START.items()})], [[picture]])


@pytest.fixture(scope="module")
def rigid():
    frame, corners = ell(30 + 30j, 0)
    others = [Picture(ell(28 + 34j + n / 7, n)[0]) for n in range(20)]
    return learn_rigid([(Picture(frame), dict(zip("abcdef", corners, strict=True)))], others)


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
    picture = Picture(large[0])
    place = (np.array([15, 20]) + 0.5) * picture.size[0] / 64 - 0.5

    found = follow(learn_patches([(picture, {"cup": place})], [[picture]]), large)

    assert found.xy[1, 0] == pytest.approx([202, 167], abs=1)


@given(st.floats(0, 2 * np.pi), st.floats(20, 44), st.floats(20, 44))
def test_a_rigid_object_is_found_at_any_angle(rigid, angle, x, y):
    frame, corners = ell(complex(x, y), angle)

    found = follow(rigid, [frame, drawn([])])

    assert found.visible[0].all() and not found.visible[1].any()
    assert np.abs(found.xy - corners).max() < 0.4


def test_a_rigid_object_needs_two_points():
    picture = Picture(scene(**START))
    with pytest.raises(InputError, match="two or more points"):
        learn_rigid([(picture, {"cup": np.zeros(2)})], [picture])


def test_saved_models_find_the_same_points(patches, rigid, tmp_path):
    models, frames = {"a.b": patches, "c": rigid}, [scene(**START), ell(33 + 30j, 2)[0]]
    save_models(file := tmp_path / "points.npz", models)

    for camera, model in load_models(file).items():
        assert model.names == models[camera].names
        assert np.array_equal(follow(model, frames).xy, follow(models[camera], frames).xy)
    file.write_bytes(file.read_bytes()[:-30])
    with pytest.raises(InputError, match="damaged"):
        load_models(file)
