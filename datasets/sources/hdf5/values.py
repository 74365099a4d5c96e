"""From the rows of an HDF5 dataset to arrays of numbers or text."""

import json
from typing import Any

import h5py
import numpy as np

from trackpolicy.datasets.guards import text_array
from trackpolicy.datasets.sources.hdf5.file import plain, read


def read_arrays(key: str, dataset: h5py.Dataset, rows: range) -> dict[str, np.ndarray]:
    """The arrays in these rows: several for records and JSON tuples, none for what is ragged."""
    arrays = _arrays(key, read(dataset, rows))
    if "tuple_length" in dataset.attrs and key in arrays and arrays[key].dtype.kind == "U":
        try:
            return _from_json(key, [json.loads(document) for document in arrays[key].flat])
        except (ValueError, RecursionError):
            return arrays  # kept as the text that it is
    return arrays


def column_names(dataset: h5py.Dataset) -> list[str] | None:
    for name in ("names", "columns", "column_names"):
        names = plain(dataset.attrs.get(name))
        if isinstance(names, list) and dataset.ndim > 1 and len(names) == dataset.shape[-1]:
            return [str(item) for item in names]
    return None


def _arrays(key: str, values: np.ndarray) -> dict[str, np.ndarray]:
    if values.dtype.names:
        fields = (_arrays(f"{key}/{name}", values[name]) for name in values.dtype.names)
        return {name: array for field in fields for name, array in field.items()}
    if values.dtype.kind in "biuf":
        native = np.dtype(f"{values.dtype.kind}{min(values.dtype.itemsize, 8)}")
        return {key: np.ascontiguousarray(values).astype(native, copy=False).view(native)}
    items: list[Any] = values.ravel().tolist() if values.dtype.kind in "OS" else [None]
    if all(isinstance(item, str | bytes) for item in items):
        return {key: text_array(values)}
    if all(isinstance(item, np.ndarray) and item.shape == items[0].shape for item in items):
        return _arrays(key, np.stack(items).reshape(*values.shape, -1))
    return {}


def _from_json(key: str, steps: list[Any]) -> dict[str, np.ndarray]:
    """One JSON value a step as arrays (T, ...). Raises ValueError if the steps differ in form."""
    try:
        array = np.array(steps)
        if array.dtype.kind in "biuf" or all(isinstance(step, str) for step in steps):
            return {key: array}
    except ValueError:
        pass  # a tuple of unlike things
    tables = [dict(enumerate(step)) if isinstance(step, list) else step for step in steps]
    if not all(isinstance(table, dict) and table.keys() == tables[0].keys() for table in tables):
        raise ValueError(f"The steps of {key} differ in form.")
    parts = (_from_json(f"{key}/{name}", [table[name] for table in tables]) for name in tables[0])
    return {name: array for part in parts for name, array in part.items()}
