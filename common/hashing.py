"""Names and seeds that depend on values alone, and so agree across processes and machines."""

import hashlib
import json
from functools import cache
from pathlib import Path

_LARGE_BYTES = 10**8  # a smaller file may be written twice within one tick of the clock


def stable_hash(*values: object) -> str:
    """Sixteen hex digits that identify JSON-like `values`."""
    text = json.dumps(values, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def stable_seed(*values: object) -> int:
    """A 63-bit random seed that follows from `values`."""
    return int(stable_hash(*values), 16) >> 1


def file_sha256(path: Path) -> str:
    """A gigabyte takes seconds, so a large file is read again only when it has changed."""
    status = path.stat()
    digest = _sha256 if status.st_size > _LARGE_BYTES else _sha256.__wrapped__
    return digest(path.resolve(), status.st_ctime_ns)


@cache
def _sha256(path: Path, changed_ns: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
