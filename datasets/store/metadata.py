"""Reading a store's JSON. What is malformed is reported as damage."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trackpolicy.common.checks import MALFORMED, typed
from trackpolicy.datasets.store.layout import damaged


@contextmanager
def attributes_of(group: Path) -> Iterator[dict[str, Any]]:
    """A group's attributes. Whatever the block finds malformed is reported as their damage."""
    file = group / "zarr.json"
    try:
        yield typed("attributes", json.loads(file.read_bytes())["attributes"], dict)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise damaged(file, "the file is missing") from error
    except MALFORMED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise damaged(file, str(cause)[:300]) from error


def read_attributes(group: Path) -> dict[str, Any]:
    with attributes_of(group) as attributes:
        return attributes
