from dataclasses import replace

import numpy as np
import pytest

from support.plain import episode, following, waves
from support.stores import MemorySource, ingest
from trackpolicy.datasets.loading.splits import SplitRule
from trackpolicy.preprocess.manifest import departed

NAMES = {
    "kept": lambda place, take: f"episode_{take}.hdf5",
    "renumbered": lambda place, take: f"episode_{place:06d}",
    "dated": lambda place, take: f"2026-03-{(take * 7) % 31:02d}_{take * 7919 % 2400:04d}",
}


def sides(takes, naming, path, **rule):
    """By take, whether it is held out once the source has just these."""
    ids = {NAMES[naming](place, take): take for place, take in enumerate(takes)}
    held = {name: episode(following(waves(take, steps=4))) for name, take in sorted(ids.items())}
    source = MemorySource(held)
    source.stamps = ids
    store = ingest(source, path)
    split = SplitRule(**rule).split(store, departed(store.path))
    assert sorted(split.train + split.val) == sorted(ids)
    return {take: name in split.val for name, take in ids.items()}


@pytest.mark.parametrize(
    ("naming", "same_store"), [("kept", False), *((naming, True) for naming in NAMES)]
)
def test_no_episode_changes_sides_as_others_come_and_go(tmp_path, naming, same_store):
    rng, takes = np.random.default_rng(0), list(range(8))
    known = sides(takes, naming, tmp_path / "store")
    assert sum(known.values()) == 2
    for change in range(10):
        if change % 2:
            takes.pop(rng.integers(len(takes)))
        else:
            takes.append(len(known))
        now = sides(takes, naming, tmp_path / ("store" if same_store else str(change)))

        assert now == {take: known.get(take, now[take]) for take in takes}
        known |= now


@pytest.mark.parametrize(
    ("count", "ratio", "held"),
    [(1, 0.02, 0), (2, 0.02, 1), (10, 0.02, 2), (10, 0, 0), (10, 0.5, 6), (60, 0.1, 8)],
)
def test_a_small_set_holds_out_a_fifth(tmp_path, count, ratio, held):
    assert sum(sides(range(count), "kept", tmp_path, val_ratio=ratio).values()) == held


def test_a_copy_of_a_held_out_episode_is_not_trained_on(tmp_path):
    episodes = [episode(following(waves(take, steps=4))) for take in range(3)]
    store = ingest([*episodes, replace(episodes[1], metadata={"copied": True})], tmp_path)

    assert SplitRule().split(store).val == ["e1", "e3"]
