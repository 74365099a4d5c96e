"""Names and seeds that depend on values alone, and so agree across processes and machines."""

import hashlib
import json


def stable_hash(*values: object) -> str:
    """Sixteen hex digits that identify JSON-like `values`."""
    text = json.dumps(values, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def stable_seed(*values: object) -> int:
    """A 63-bit random seed that follows from `values`."""
    return int(stable_hash(*values), 16) >> 1
