import numpy as np
import pytest
import torch

from trackpolicy.datasets.spec.rotations import Angle, Rotations

ROTATIONS = Rotations([Angle(0)], [[2, 3, 4, 5]], [[6, 7, 8]])


def poses(seed, count=200):
    rng = np.random.default_rng(seed)
    return ROTATIONS.canonical(rng.normal(size=(count, 9)) * 3).astype(np.float32)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_an_embedded_rotation_is_recovered_even_through_noise(convert):
    values = poses(0)
    embedded = ROTATIONS.embed(values)
    noise = np.random.default_rng(1).normal(0, 0.01, embedded.shape).astype(np.float32)

    for given, tolerance in ((embedded, 1e-5), (embedded + noise, 0.06)):
        recovered = np.asarray(ROTATIONS.recover(convert(given)))
        gaps = np.abs(ROTATIONS.nearest(recovered, values) - values)
        assert gaps[:, :6].max() < tolerance and gaps[:, 6:].max() < 2 * tolerance  # whole angles


def test_other_numbers_for_one_rotation_embed_alike():
    values = poses(2)
    respelled = values * [1, 1, -1, -1, -1, -1, 1, 1, 1] + 2 * np.pi * np.eye(9)[0]
    respelled[:, 6:] *= 1 - 2 * np.pi / np.linalg.norm(values[:, 6:], axis=1, keepdims=True)

    np.testing.assert_allclose(ROTATIONS.embed(respelled), ROTATIONS.embed(values), atol=1e-5)
    np.testing.assert_allclose(ROTATIONS.nearest(respelled, values), values, atol=1e-5)
