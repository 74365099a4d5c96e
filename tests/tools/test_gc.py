import itertools
import re
import shutil
from pathlib import Path

import pytest

from support.stores import MemorySource, counting_episode, prepare
from support.trackers import drifting
from trackpolicy.cli import main
from trackpolicy.common.files import folder_size
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.encoding import FrameEncoder
from trackpolicy.datasets.store.lock import StoreLock
from trackpolicy.tools.gc import GarbageCollector


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """Two episodes to a part. e0 was recorded again, e1 renamed, and e2 has left the source."""
    path, source = (
        tmp_path_factory.mktemp("used"),
        MemorySource([counting_episode(5, 5 * n) for n in range(34)]),
    )
    options = {"encoder": FrameEncoder("video"), "compact": True}
    prepare(source, path, drifting(), **options)
    prepare(source, path, drifting(speed=1), "other", **options)
    source.held["e0"], source.stamps["e0"] = counting_episode(5, 200), "new"
    source.held["renamed"] = source.held.pop("e1")
    del source.held["e2"]
    prepare(source, path, drifting(), **options)
    return path, source


@pytest.fixture
def store(used, tmp_path):
    return shutil.copytree(used[0], tmp_path / "store")


def content(path, first=4):
    store = EpisodeStore(path)
    for episode in (episodes := [*list(store)[:first], store[-1]]):
        episode.verify()
    return len(store), {
        e.id: (
            e.frames("image").tobytes(),
            e.array("action").tolist(),
            e.tracks("image", "set").xy.tolist(),
        )
        for e in episodes
    }


def rows(path):
    return sum(count for _, count in EpisodeStore(path).index.parts.values())


def test_it_frees_superseded_copies_and_drafts_and_changes_nothing(store, used, capsys):
    before, (_, source) = content(store), used
    (store / "staging/draft+host+1+x").mkdir()
    assert main(["gc", str(store)]) == 2 and rows(store) == 35 * 5
    assert re.search(r"(?m)^ +[\d.]+k?B  camera image$", capsys.readouterr().out)

    assert main(["gc", str(store), "--yes"]) == 0
    assert content(store) == before and rows(store) == 34 * 5
    assert not [*store.glob("staging/draft*")] and EpisodeStore(store)[-1].track_sets == [
        "other",
        "set",
    ]
    source.loads.clear()
    prepare(source, store, tracker := drifting(), encoder=FrameEncoder("video"))
    assert source.loads == tracker.tracker.clips == []


def test_it_deletes_a_track_set_and_departed_episodes_on_request(store):
    assert main(["gc", str(store), "--yes", "--tracks", "nothing"]) == 2
    assert main(["gc", str(store), "--yes", "--tracks", "other", "--departed"]) == 0

    assert [*EpisodeStore(store).track_sets] == ["set"] and not [*store.rglob("other")]
    assert "e2" not in content(store)[1] and rows(store) == 33 * 5


def test_it_refuses_a_store_that_is_open(store, capsys):
    opened = EpisodeStore(store)
    assert main(["gc", str(store), "--yes"]) == 2 and "Another job" in capsys.readouterr().err
    del opened
    assert main(["gc", str(store), "--yes"]) == 0


def test_it_survives_a_kill_at_every_step(used, tmp_path, monkeypatch):
    before, rename = content(used[0]), Path.rename
    for allowed in itertools.count():
        store, renames = shutil.copytree(used[0], tmp_path / str(allowed)), itertools.count()

        def dying(path, target, renames=renames, allowed=allowed):
            if next(renames) >= allowed:
                raise KeyboardInterrupt
            return rename(path, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "rename", dying)
            code = main(["gc", str(store), "--yes"])
        assert content(store) == before
        assert main(["gc", str(store), "--yes"]) == 0
        assert content(store) == before and rows(store) == 34 * 5
        if code == 0:
            break
    assert allowed >= 4


def test_it_announces_all_that_goes_with_a_track_set(store):
    assert main(["gc", str(store), "--yes"]) == 0
    for folder in ("reports/previews/other", "staging/tracks+00+other"):
        (store / folder).mkdir(parents=True, exist_ok=True)
        (store / folder / "file").write_bytes(bytes(50_000))
    before = folder_size(store)

    with StoreLock(store, alone=True) as lease:
        announced = (collector := GarbageCollector(store, lease, ["other"])).garbage()
        collector.run()
    assert sum(announced.values()) == before - folder_size(store) > 100_000
