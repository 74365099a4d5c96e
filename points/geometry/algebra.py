"""Small operations on vectors, in the terms that ONNX has."""

import math

import torch
from torch import Tensor


def length(vectors: Tensor) -> Tensor:
    return vectors.square().sum(-1).sqrt()


def cross(first: Tensor, second: Tensor) -> Tensor:
    return first.roll(-1, -1) * second.roll(1, -1) - first.roll(1, -1) * second.roll(-1, -1)


def solved(matrices: Tensor, values: Tensor) -> Tensor:
    """Cramer's rule for symmetric (..., 3, 3) and (..., 3)."""
    adjugate = cross(matrices.roll(-1, -2), matrices.roll(1, -2))
    determinant = (adjugate[..., 0, :] * matrices[..., 0, :]).sum(-1, keepdim=True)
    return (adjugate * values[..., None, :]).sum(-1) / determinant


def swing(vectors: Tensor, radians: Tensor) -> Tensor:
    """How far the tips of `vectors` (..., 3) move, if they turn about z by `radians` (...)."""
    x, y, sine, cosine = vectors[..., 0], vectors[..., 1], radians.sin(), radians.cos() - 1
    across = cosine * x - sine * y
    return torch.stack([across, sine * x + cosine * y, 0 * across], -1)


def wrapped(radians: Tensor, symmetry: Tensor | int = 1) -> Tensor:
    """The least angle that is the same to a thing with this many sides."""
    period = 2 * math.pi / symmetry
    return radians - period * (radians / period).round()
