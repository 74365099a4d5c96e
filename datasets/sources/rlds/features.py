"""An RLDS record's values. tensorflow-datasets reads the schema and parses the protobuf.

Its own decoding goes a step at a time and decodes every image, so whole columns are taken here.
"""

import json
import math
import os
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import import_extra
from trackpolicy.common.names import natural_key
from trackpolicy.datasets.guards import as_input_error, read_json, text_array
from trackpolicy.datasets.limits import MAX_ARRAY_BYTES, check_array_size
from trackpolicy.datasets.sources.mirror import fetched

Column = np.ndarray | list[bytes]  # a list holds files or text, one for each row

_CLASS_KEYS = ("pythonClassName", "python_class_name", "type")


class RaggedFeature(Exception):
    """A leaf whose rows differ in shape, and so make no array."""


@dataclass(frozen=True)
class Leaf:
    """One feature, as `features.json` declares it."""

    key: str  # such as "steps/observation/image"
    dtype: np.dtype  # object for text
    shape: tuple[int | None, ...]  # of one value
    encoding: str  # "none", "bytes" or "zlib"; "jpeg" or "png" for an image

    @property
    def per_step(self) -> bool:
        return self.key.startswith("steps/")

    @property
    def is_image(self) -> bool:
        return self.encoding in ("jpeg", "png")


def _tfds() -> Any:
    os.environ.setdefault("NO_GCE_CHECK", "true")
    tfds = import_extra("tensorflow_datasets", "rlds")  # it needs no TensorFlow
    import_extra("tensorflow_datasets.core.utils.gcs_utils", "rlds")._is_gcs_disabled = True
    return tfds


def read_leaves(path: Path) -> list[Leaf]:
    """The leaves that the `features.json` at `path` declares, in natural order."""
    features = _tfds().features
    description = read_json(fetched(path))
    fix = "Give an RLDS data set, or copy this one again."
    with as_input_error(Exception, f"{path} cannot be used", fix):  # the library raises many kinds
        _refuse_imports(description, features.FeatureConnector._registered_features)
        root = features.FeatureConnector.from_json(description)
        if "steps" not in root or not isinstance(root["steps"], features.Sequence):
            raise ValueError("it has no sequence `steps`, so this TFDS data set is not RLDS")
        leaves = list(_leaves(root, "", features))
    return sorted(leaves, key=lambda leaf: natural_key(leaf.key))


def _refuse_imports(node: Any, built_in: Mapping[str, type]) -> None:
    """The library would import the module of any class that it does not know."""
    if not isinstance(node, dict):
        return
    for key, value in node.items():
        if isinstance(value, str) and key in _CLASS_KEYS and value not in built_in:
            raise ValueError(f"it names the class {value!r}, and no outside code is run")
        nested = isinstance(value, str) and key in ("json", "content")  # older layouts
        _refuse_imports(json.loads(value) if nested else value, built_in)


def _leaves(feature: Any, key: str, features: Any) -> Iterator[Leaf]:
    if isinstance(feature, features.FeaturesDict):
        for name, child in feature.items():
            yield from _leaves(child, f"{key}/{name}" if key else name, features)
    elif isinstance(feature, features.Sequence):
        yield from _leaves(feature.feature, key, features)
    else:
        if isinstance(feature, features.Image):
            encoding = feature.encoding_format or "png"
        else:
            encoding = feature._encoding.value
        dtype = np.dtype(object if feature.np_dtype in (np.str_, str) else feature.np_dtype)
        yield Leaf(key, dtype, tuple(feature.shape), encoding)


class Example:
    """One parsed record. Its methods raise ValueError where it does not fit the schema."""

    def __init__(self, payload: bytes) -> None:
        from google.protobuf.message import DecodeError
        from tensorflow_datasets.proto import tf_example_pb2

        try:
            self._features = tf_example_pb2.Example.FromString(payload).features.feature
        except DecodeError as error:
            raise ValueError("it is not a tf.train.Example") from error

    def column(self, leaf: Leaf) -> Column | None:
        """A leaf's rows (one for each step, if it lies under `steps`), or None if it is absent."""
        if f"{leaf.key}/ragged_flat_values" in self._features:
            return self._nested(leaf)
        if leaf.shape.count(None) > 1 and not leaf.is_image:
            return self._shaped_by_row(leaf)
        return self._rows(leaf, self._values(leaf.key), leaf.shape)

    def _values(self, key: str) -> Column:
        kind = self._features[key].WhichOneof("kind") if key in self._features else None
        if kind is None:
            return []
        stored = getattr(self._features[key], kind)
        if kind == "bytes_list":
            return list(stored.value)
        return np.array(stored.value, np.float32 if kind == "float_list" else np.int64)

    def _rows(self, leaf: Leaf, values: Column, shape: tuple[int | None, ...]) -> Column | None:
        if not len(values):
            return None
        if isinstance(values, list):
            if leaf.encoding in ("bytes", "zlib"):
                return _unpacked(leaf, values, shape)
            if leaf.is_image or not shape:
                return values
            values = text_array(values)
        elif leaf.is_image:
            raise ValueError("it holds numbers, not image files")
        if None in shape and leaf.per_step:
            raise RaggedFeature
        return _as_rows(values, shape)

    def _shaped_by_row(self, leaf: Leaf) -> Column | None:
        if f"{leaf.key}/value" not in self._features:
            return None
        shapes = np.reshape(self._values(f"{leaf.key}/shape"), (-1, len(leaf.shape)))
        if len(np.unique(shapes, axis=0)) != 1:
            raise RaggedFeature
        return self._rows(leaf, self._values(f"{leaf.key}/value"), tuple(shapes[0].tolist()))

    def _nested(self, leaf: Leaf) -> Column | None:
        """A sequence within each step."""
        sides: list[int] = []
        while len(lengths := self._values(f"{leaf.key}/ragged_row_lengths_{len(sides)}")):
            if leaf.is_image or len(set(lengths)) > 1:
                raise RaggedFeature
            sides.append(int(lengths[0]))
        rows = self._rows(leaf, self._values(f"{leaf.key}/ragged_flat_values"), leaf.shape)
        if rows is None:
            return None
        array = text_array(rows) if isinstance(rows, list) else rows
        return array.reshape(-1, *sides, *array.shape[1:])


def _as_rows(values: np.ndarray, shape: tuple[int | None, ...]) -> np.ndarray:
    """Flat values as rows of `shape`. With a side of unknown length, they are one row."""
    return values.reshape(1 if None in shape else -1, *(-1 if n is None else n for n in shape))


def _known_size(shape: tuple[int | None, ...]) -> int:
    return math.prod(side for side in shape if side is not None) or 1


def _unpacked(leaf: Leaf, buffers: list[bytes], shape: tuple[int | None, ...]) -> np.ndarray:
    """Rows that are each stored as one raw or compressed buffer."""
    if leaf.encoding == "zlib":
        check_array_size((len(buffers), _known_size(shape)), leaf.dtype.itemsize, leaf.key)
        limit = _known_size(shape) * leaf.dtype.itemsize
        if None in shape:
            limit = MAX_ARRAY_BYTES // len(buffers)
        buffers = [_inflated(buffer, limit) for buffer in buffers]
    if None in shape and len(set(map(len, buffers))) > 1:
        raise RaggedFeature
    sides = [-1 if side is None else side for side in shape]
    return np.stack([np.frombuffer(buffer, leaf.dtype).reshape(sides) for buffer in buffers])


def _inflated(buffer: bytes, limit: int) -> bytes:
    stream = zlib.decompressobj()
    try:
        content = stream.decompress(buffer, limit + 1)
    except zlib.error as error:
        raise ValueError(f"it is not zlib data ({error})") from error
    if not stream.eof:
        raise ValueError("its compressed data is cut short or larger than declared")
    return content
