from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms.v2 import functional as torchvision

from trackpolicy.datasets.loading.augment_device import augment_on_device
from trackpolicy.datasets.spec.augmentation import Augmentation, augment_clips
from trackpolicy.datasets.spec.image_points import ImagePoints
from trackpolicy.datasets.spec.normalization import Affine

STRONG = Augmentation(0.9, 5, 0, 0.3, 0.4, 0.5, 0.05)
sizes = st.tuples(st.integers(40, 200), st.integers(40, 200))


def with_dot(size, xy):
    """A batch of one clip of two frames, whose track and keypoint lie on a soft dot."""
    rows, columns = np.indices(size)
    dot = 255 * np.exp(-((columns - xy[0]) ** 2 + (rows - xy[1]) ** 2) / 4)
    points = np.tile(np.float32(xy), (1, 2, 1, 1))
    seen = np.ones((1, 2, 1), bool)
    return {
        "obs": {
            "cam": np.tile(dot[..., None], (1, 2, 1, 1, 3)).astype(np.uint8),
            "point": points / 2,
        },
        "tracks": {"cam": {"xy": points, "visible": seen, "tracked": seen}},
    }


def apply(augmentation, batch, seed=0, **options):
    size = batch["obs"]["cam"].shape[2:4]
    rng = None if seed is None else np.random.default_rng(seed)
    batch["visible"], batch["pending"] = augmentation(
        batch, {"cam": size}, {"point": ("cam", Affine(np.full(2, 2), np.zeros(2)))}, rng, **options
    )
    return batch


def centroid(frame):
    weights = frame[..., 0] / frame[..., 0].sum()
    return (weights * np.indices(weights.shape)).sum(axis=(1, 2))[::-1]


@given(
    sizes, st.floats(0.4, 0.6), st.floats(0.5, 1), st.floats(0, 45), st.floats(0, 0.1),
    st.none() | st.integers(0, 99), st.booleans(),
)  # fmt: skip
def test_a_painted_dot_stays_under_its_track(size, where, area, degrees, shift, seed, on_device):
    batch = with_dot(size, (where * size[1], (1 - where) * size[0]))

    apply(Augmentation(area, degrees, shift, brightness=0.1), batch, seed, on_device=on_device)

    frames = batch["obs"]["cam"]
    if on_device:
        matrices = {name: torch.tensor(m) for name, m in batch["pending"]["cam"].items()}
        frames = augment_on_device(torch.tensor(frames), **matrices).numpy()
    for frame, xy in zip(frames[0], batch["tracks"]["cam"]["xy"][0, :, 0], strict=True):
        assert np.linalg.norm(centroid(frame) - xy) < 0.5
    np.testing.assert_allclose(batch["obs"]["point"] * 2, batch["tracks"]["cam"]["xy"], atol=1e-3)


def test_evaluation_crops_the_centre_and_loses_points_outside():
    inner = apply(Augmentation(0.25, 5), with_dot((61, 81), (50, 25)), seed=None)
    outer = apply(Augmentation(0.25, 5), with_dot((61, 81), (5, 5)), seed=None)

    np.testing.assert_allclose(inner["tracks"]["cam"]["xy"][0, 0, 0], [60, 20])
    assert inner["tracks"]["cam"]["visible"].all() and inner["visible"]["point"].all()
    assert not outer["tracks"]["cam"]["visible"].any() and not outer["visible"]["point"].any()


def smooth_clips(count, size=(45, 80)):
    coarse = torch.rand(count * 2, 3, 4, 6, generator=torch.Generator().manual_seed(0))
    fine = torch.nn.functional.interpolate(coarse, size, mode="bilinear") * 100 + 60
    return fine.permute(0, 2, 3, 1).reshape(count, 2, *size, 3).to(torch.uint8).contiguous().numpy()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_both_paths_agree(device):
    clips, rng = smooth_clips(6), np.random.default_rng(0)
    matrices = STRONG.positions(6, (45, 80), rng), STRONG.colours(clips[:, 0], rng)
    tensors = [torch.tensor(m, dtype=torch.float32, device=device) for m in matrices]

    batched = augment_on_device(torch.tensor(clips, device=device), *tensors).cpu().numpy()
    augment_clips(clips, *matrices)

    difference = np.abs(clips.astype(int) - batched)
    assert difference.mean() < 0.5 and difference.max() <= 5


@pytest.mark.parametrize(
    ("name", "amount"), [("brightness", 0.3), ("contrast", 0.4), ("saturation", 0.5)]
)
def test_colours_change_as_torchvisions_do(name, amount):
    clips = smooth_clips(1)
    original = torch.tensor(clips[0, 0]).permute(2, 0, 1)
    draw = -0.9 * amount
    adjust = getattr(torchvision, f"adjust_{name}")
    expected = adjust(original, 1 + draw).permute(1, 2, 0).numpy().astype(int)
    change = np.abs(expected - clips[0, 0]).mean()

    rng = SimpleNamespace(uniform=lambda low, high, shape: np.full(shape, -0.9))
    colours = Augmentation(**{name: amount}).colours(clips[:, 0], rng)
    augment_clips(clips, None, colours)

    assert np.abs(expected - clips[0, 0]).mean() < change * 0.4


def test_hue_turns_by_the_amount_drawn():
    clips = smooth_clips(1)

    def degrees():
        return cv2.cvtColor(clips[0, 0].astype(np.float32), cv2.COLOR_RGB2HSV)[..., 0]

    before = degrees()
    rng = SimpleNamespace(uniform=lambda low, high, shape: np.ones(shape))
    augment_clips(clips, None, Augmentation(hue=0.05).colours(clips[:, 0], rng))
    assert np.median((degrees() - before) % 360) == pytest.approx(18, abs=1)


def test_each_clip_has_one_draw_of_its_own():
    clips = np.tile(smooth_clips(1)[:, :1], (2, 2, 1, 1, 1))
    clips[:, 1, 0, 0] += 1  # so that the second frame is not simply copied
    STRONG({"obs": {"cam": clips}}, {"cam": (45, 80)}, {}, np.random.default_rng(0))
    assert np.array_equal(clips[0, 0, 9:], clips[0, 1, 9:]) and (clips[0] != clips[1]).mean() > 0.5


def test_jpeg_dropout_and_jitter_have_their_effects():
    def after(**options):
        return apply(Augmentation(**options), with_dot((40, 40), (20, 20)))

    plain, jittered = after(), after(point_jitter=2)["tracks"]["cam"]["xy"]
    assert (
        0
        < np.abs(after(jpeg_quality=95)["obs"]["cam"].astype(int) - plain["obs"]["cam"]).max()
        < 20
    )
    assert not after(point_dropout=1)["tracks"]["cam"]["tracked"].any()
    assert (jittered != 20).all() and np.array_equal(jittered[:, 0], jittered[:, 1])


def test_image_points_map_to_pixel_centres():
    scale, offset = ImagePoints("cam", (512, 512)).to_pixels((96, 96), (96, 96))
    assert (np.array([0, 512]) * scale + offset).tolist() == [-0.5, 95.5]
    scale, offset = ImagePoints("cam").to_pixels((48, 48), (96, 96))
    assert (np.array([0.5, 94.5]) * scale + offset).tolist() == [0, 47]
