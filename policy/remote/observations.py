"""What a robot gives its loop or the server: one vocabulary, and errors that name the input."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError

Step = dict[str, np.ndarray]

_INSTRUCTION = "instruction"  # as in spec.fields, which imports more than a robot may have


def by_name(observation: Mapping[Any, Any]) -> dict[str, Any]:
    """Nested maps are under keys such as "images/top", and a `prompt` is the instruction."""
    given = dict(_flat(observation))
    if "prompt" in given:
        given.setdefault(_INSTRUCTION, given.pop("prompt"))
    return given


def checked_step(observation: Mapping[str, Any], about: Mapping[str, Any], keeps_all: bool) -> Step:
    """Copies of the inputs that a policy's metadata lists, or of all that are given."""
    given, inputs, step = by_name(observation), about["inputs"], {}
    if missing := [key for key in inputs if key not in given]:
        raise InputError(f"The observation lacks {missing}. The policy reads {inputs}.")
    for key in given if keeps_all else inputs:
        step[key] = values = np.array(given[key], order="C")
        if values.dtype.kind not in "biufUS":
            raise InputError(f"{key!r} is {given[key]!r:.40}. Give an array of numbers, or text.")
        shape = tuple(inputs.get(key, values.shape))
        if values.shape != shape and not (key in about.get("resized", ()) and values.ndim == 3):
            raise InputError(f"{key!r} has shape {values.shape}, not {shape}.")
    return step


def checked_action(action: Any, about: Mapping[str, Any]) -> np.ndarray:
    values = np.array(action)
    size = len(about["limits"]["low"]) if "limits" in about else values.size
    if values.dtype.kind not in "biuf" or values.shape != (size,) or not np.isfinite(values).all():
        raise InputError(f"human_action is {action!r:.60}. Give {size} finite numbers.")
    return values.astype(np.float32)


def _flat(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value
