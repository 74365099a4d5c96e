"""Fixtures: a small source, its store, and runs on it."""

import pytest

from support.commands import overrides, stage, train, write_replay_buffer


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return write_replay_buffer(tmp_path_factory.mktemp("source") / "data.zarr", [3, 12, 9, 14, 10])


@pytest.fixture(scope="session")
def store(source, tmp_path_factory):
    """Frames are flipped, swapped and resized on the way in, which a policy must then repeat."""
    path = tmp_path_factory.mktemp("store")
    mapping = ("mapping.size=[32,40]", "mapping.flip=vertical", "mapping.swap_channels=true")
    words = (*mapping, "mapping.fps=10", "queries=grid", "preprocess.previews=0")
    assert stage("preprocess", *overrides(*words, source=source, store=path)) == 0
    return path


@pytest.fixture
def trained(store, tmp_path_factory):
    """Trains a few steps with the given overrides, and returns the run's folder."""

    def make(*words, run_dir=None):
        run_dir = run_dir or tmp_path_factory.mktemp("run")
        assert (
            train("trainer.max_steps=3", "eval.videos=0", *words, store=store, run_dir=run_dir) == 0
        )
        return run_dir

    return make
