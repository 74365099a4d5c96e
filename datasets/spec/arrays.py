"""What follows a network runs on NumPy arrays in use, and on tensors for an ONNX graph."""

from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # np.ndarray or torch.Tensor


def library(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else import_module("torch")


def like(array: Array, values: Any) -> Array:
    """`values` with the library and the type of `array`."""
    return library(array).asarray(np.asarray(values), dtype=array.dtype)


def where(chosen: Any, first: Array, second: Array) -> Array:
    """`first` in the `chosen` positions of the last axis, and `second` in the others."""
    mask = np.zeros(first.shape[-1], bool)
    mask[chosen] = True
    return library(first).where(library(first).asarray(mask), first, second)
