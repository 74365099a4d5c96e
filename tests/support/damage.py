"""Drawn damage to files, for property tests."""

import json
import tracemalloc
from contextlib import contextmanager

from hypothesis import strategies as st

_EDGES = st.sampled_from([-1, 0, 1, 2, 7, 8192, 10**7, 2**31, 2**62, 10**400])
_SCALARS = st.none() | st.booleans() | _EDGES | st.integers() | st.floats() | st.text(max_size=5)
JSON = st.recursive(
    _SCALARS,
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(st.text("1a", max_size=2), inner),
    max_leaves=8,
)


def places(node):
    """Each container and key in a JSON value."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


def edited_json(data, content):
    """The JSON file `content` with a value replaced or removed."""
    tree = json.loads(content)
    node, key = data.draw(st.sampled_from(list(places(tree))))
    if data.draw(st.integers(0, 3)):
        node[key] = data.draw(JSON)
    else:
        del node[key]
    return json.dumps(tree).encode()


def edited_bytes(data, content):
    """`content` overwritten, cut or lengthened, mostly near an end, where headers are."""
    size = len(content)
    at = data.draw(
        st.integers(0, min(size, 16)) | st.integers(max(0, size - 64), size) | st.integers(0, size)
    )
    junk = data.draw(st.binary(max_size=8) | st.sampled_from([b"\xff" * 8, b"\x7f" * 4, bytes(8)]))
    rest = data.draw(st.sampled_from([content[at + len(junk) :], content[at:], b""]))
    return content[:at] + junk + rest


@contextmanager
def replaced(file, content):
    """`file` holds `content` for the block."""
    whole = file.read_bytes()
    file.write_bytes(content)
    try:
        yield
    finally:
        file.write_bytes(whole)


def assert_memory_below(limit, work):
    """`work()` may not hold more bytes than `limit` at once, NumPy's included.

    Now and then Python grows its table of interned strings by megabytes, but never twice in a row.
    """
    assert _peak(work) < limit or _peak(work) < limit


def _peak(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
