"""Names and seeds that depend on values alone, and so agree across processes and machines."""

import hashlib
import json
from pathlib import Path


def stable_hash(*values: object) -> str:
    """Sixteen hex digits that identify JSON-like `values`."""
    text = json.dumps(values, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def stable_seed(*values: object) -> int:
    """A 63-bit random seed that follows from `values`."""
    return int(stable_hash(*values), 16) >> 1


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
