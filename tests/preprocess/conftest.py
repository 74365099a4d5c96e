import copy
import functools

import pytest


@pytest.fixture(scope="module")
def weights_read_once():
    """Each CoTracker gets a copy of one model, since building and hashing it takes a second."""
    from trackpolicy.preprocess.trackers.cotracker import weights

    load = functools.cache(weights.load)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(weights, "load", lambda *which: copy.deepcopy(load(*which)))
        yield
    load.cache_clear()
