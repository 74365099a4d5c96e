"""The columns of one JSON, CSV or Parquet file, by name."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.checks import MALFORMED
from trackpolicy.common.errors import InputError
from trackpolicy.datasets import guards

SUFFIXES = (".json", ".jsonl", ".csv", ".tsv", ".parquet")

_NUMBER = re.compile(r"[-+−(]?[.,]?\d[\d.,' \u00a0\u202f]*([eE][-+]?\d+)?\)?%?")  # noqa: RUF001
_MISSING = ("", "nan", "NaN", "NA", "N/A", "null", "None")
_MEMBER = re.compile(r"(.+?)(?:[._/ ]|\[)(\d+|q?[xyzw]|r[xyz]|roll|pitch|yaw|gripper)\]?", re.I)
_BOOKKEEPING = re.compile(r"time|index|frame|step|episode|reward|done|success|^(t|id|)$", re.I)


def read_table(file: Path) -> dict[str, Any]:
    """A list for each column, and whatever else the file holds. Nested keys are joined by "/"."""
    with guards.as_input_error((*MALFORMED, OSError), f"{file} is no sound table", "Repair it."):
        if (suffix := file.suffix.lower()) in (".csv", ".tsv"):
            return _csv(guards.check_file(file), "\t" if suffix == ".tsv" else ",")
        if suffix == ".parquet":
            import pyarrow.parquet

            return dict(_flat(pyarrow.parquet.read_table(guards.check_file(file)).to_pydict()))
        return dict(_flat(guards.read_json(file) if suffix == ".json" else guards.read_jsonl(file)))


def as_array(values: list[Any]) -> np.ndarray | None:
    """(T, ...) of numbers or texts. None if the rows are of several shapes or kinds."""
    if all(isinstance(value, str) for value in values):
        return np.array(values)
    try:
        array = np.array(values)
        return array if array.dtype.kind in "biu" else array.astype(float)
    except (ValueError, TypeError):
        return None


def grouped(arrays: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], dict[str, list[str]]]:
    """Single numbers as vectors with named columns: `action_x` goes to `action`, `x` to `state`."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for key, values in arrays.items():
        if values.ndim == 1 and values.dtype.kind in "biuf" and not _BOOKKEEPING.search(key):
            match = _MEMBER.fullmatch(key) or re.fullmatch(
                r"(actions?|states?)[._/ ](.+)", key, re.I
            )
            groups[match[1].lower() if match else ""][key] = match[2] if match else key
    loose = {key: key for name, own in groups.items() if len(own) == 1 or not name for key in own}
    vectors = {name: own for name, own in groups.items() if name and len(own) > 1}
    vectors = {"state": loose} | vectors if len(loose) > 1 else vectors
    vectors = {name: own for name, own in vectors.items() if name not in arrays}
    used = {key for own in vectors.values() for key in own}
    joined = {n: np.array([arrays[k] for k in own], np.float32).T for n, own in vectors.items()}
    rest = {key: values for key, values in arrays.items() if key not in used}
    return rest | joined, {name: [*own.values()] for name, own in vectors.items()}


def _flat(content: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(content, list) and content and all(isinstance(row, dict) for row in content):
        keys = dict.fromkeys(key for row in content for key in row)
        content = {key: [row.get(key) for row in content] for key in keys}
        prefix = "" if prefix in ("steps/", "frames/", "data/") else prefix
    if isinstance(content, dict):
        for key, value in content.items():
            yield from _flat(value, f"{prefix}{key}/")
    else:
        yield prefix.rstrip("/") or "state", content


def _csv(file: Path, delimiter: str) -> dict[str, Any]:
    with guards.as_input_error(UnicodeDecodeError, f"{file} is not UTF-8", "Save it as UTF-8."):
        lines = io.StringIO(file.read_text("utf-8-sig"))
    with guards.as_input_error(csv.Error, f"{file} is no sound table", "Repair it."):
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        numbered = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    rows = {line: row for line, row in numbered if any(row)}
    names = rows.pop(min(rows)) if rows else []
    if (
        len([*filter(None, names)]) < 2
        or any(_NUMBER.fullmatch(name) for name in names)
        or names.count("") > len(names) / 2
    ):
        raise InputError(
            f"The first line of {file} must name its columns, with "
            f"{'tabs' if delimiter == chr(9) else 'commas'} between them, but it is "
            f"{delimiter.join(names)!r:.60}. Save it so, with no title above."
        )
    if twice := [name for name, count in Counter(filter(None, names)).items() if count > 1]:
        raise InputError(f"{file} has several columns named {twice[0]!r}. Rename them.")
    for line, row in rows.items():
        if len(row) < len([*filter(None, names)]) or any(row[len(names) :]):
            raise InputError(
                f"Line {line} of {file} has {len(row)} cells, and its header {len(names)}."
            )
    cells = (
        {n: row[k] if k < len(row) else "" for n, row in rows.items()} for k in range(len(names))
    )
    return {n: _values(own, n, file) for n, own in zip(names, cells, strict=True) if n}


def _values(cells: dict[int, str], name: str, file: Path) -> list[Any]:
    """From a column's cells by line. One that has any number must have nothing else."""
    if not any(_NUMBER.fullmatch(cell) for cell in cells.values()):
        flags = {"true": True, "false": False}
        is_flag = all(cell.lower() in flags for cell in cells.values())
        return [flags[cell.lower()] if is_flag else cell for cell in cells.values()]
    numbers = []
    for line, cell in cells.items():
        try:
            numbers.append(float("nan" if cell in _MISSING else cell))
        except ValueError:
            raise InputError(
                f"In line {line} of {file}, {name!r} is {cell!r:.30}. Write numbers such as "
                "-1234.5, with a decimal point and nothing else."
            ) from None
    return numbers
