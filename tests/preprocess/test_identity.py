"""An episode is known by its content."""

import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from support import lerobot
from support.npz import fit, held, ingested, save, save_some
from support.stores import prepare
from support.trackers import drifting
from trackpolicy import pipeline
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.exclusions import exclusion_file
from trackpolicy.datasets.sources import open_source
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.encoding import FrameEncoder
from trackpolicy.preprocess.ingest import Ingester
from trackpolicy.preprocess.prepare import Preparation
from trackpolicy.tools.clean import Exclusions, clean

DATA, STORE = Path("data"), Path("store")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Lab:
    """A folder of recordings, and a model of what its store must hold."""

    def __init__(self, seed, list_of):
        self.rng, self.list_of, self.tracker = np.random.default_rng(seed), list_of, drifting()
        self.numbers, self.clock = itertools.count(), itertools.count(1)
        self.files, self.excluded, self.deleted = {}, set(), set()

    def write(self, files):
        """As a tool would that writes every file anew, with its own number in it."""
        for name in self.files.keys() - files.keys():
            (DATA / f"{name}.npz").unlink()
        for name, number in files.items() - self.files.items():
            path = save(DATA / f"{name}.npz", number, episode_idx=int(name[1:]))
            os.utime(path, (now := next(self.clock), now))
        self.deleted |= {*self.files.values()} - {*files.values()}
        self.files = files

    def some(self, names):
        return str(self.rng.choice(sorted(names)))

    def unused(self):
        return self.some({f"e{n}" for n in range(40)} - self.files.keys())

    def add(self):
        self.write(self.files | {self.unused(): next(self.numbers)})

    def delete(self):
        if len(self.files) > 2:
            gone = self.some(self.files)
            self.write({name: n for name, n in self.files.items() if name != gone})

    def rename(self):
        old, new = self.some(self.files), self.unused()
        self.write({new if name == old else name: n for name, n in self.files.items()})

    def renumber(self):
        order = self.rng.permutation([*self.files.values()]).tolist()
        self.write({f"e{position}": number for position, number in enumerate(order)})

    def record_again(self):
        self.write(self.files | {self.some(self.files): next(self.numbers)})

    def exclude(self):
        if self.list_of == STORE:
            self.prepare()
        clean(self.list_of, drop=[name := self.some(self.files)])
        self.excluded.add(self.files[name])

    def restore(self):
        if self.list_of == STORE:
            self.prepare()
        if names := [name for name, number in self.files.items() if number in self.excluded]:
            Exclusions(self.list_of).restore([name := self.some(names)])
            self.excluded.remove(self.files[name])

    def prepare(self):
        ingester = Ingester(open_source(DATA), FrameEncoder(), "data")
        Preparation(STORE, ingester, self.tracker, "set", dropped=exclusion_file(DATA)).run()
        found = held(STORE)
        wanted = {name: n for name, n in self.files.items() if n not in self.excluded}
        assert {name: n for name, n in found.items() if name in self.files} == wanted
        assert {*found.values()} - {*wanted.values()} <= self.deleted - self.excluded
        assert len({*found.values()}) == len(found)
        tracked = self.tracker.tracker.clips
        assert len({*tracked}) == len(tracked) and {*wanted.values()} <= {*tracked}
        for episode in EpisodeStore(STORE):
            episode.verify()


@pytest.mark.parametrize("list_of", [DATA, STORE], ids=str)
@pytest.mark.parametrize("seed", range(6))
def test_the_store_follows_a_data_sets_life(seed, list_of):
    lab = Lab(seed, list_of)
    for _ in range(4):
        lab.add()
    moves = [lab.add, lab.delete, lab.rename, lab.renumber, lab.record_again, lab.exclude]
    for number in lab.rng.integers(9, size=40):
        [*moves, lab.restore, lab.prepare, lab.prepare][number]()
    lab.prepare()


def test_lerobots_renumbering_stores_and_tracks_nothing_again():
    def write(recordings):
        shutil.rmtree(DATA, ignore_errors=True)
        lerobot.write_v2(DATA, [6] * len(recordings))
        for episode, number in enumerate(recordings):
            steps = list(range(10 * number, 10 * number + 6))
            lerobot.write_clip(lerobot.v2_video(DATA, episode), steps, lerobot.FPS)
            action = pa.array([[step, 0] for step in steps], pa.list_(pa.float32(), 2))
            lerobot.set_columns(lerobot.v2_data(DATA, episode), action=action, task_index=[0] * 6)
        prepare(open_source(DATA), STORE, tracker)
        return [*held(STORE).values()], len([*STORE.glob("parts/*/arrays")])

    tracker = drifting()
    assert write([0, 1, 2, 3]) == ([0, 10, 20, 30], 4)
    assert write([0, 2, 3]) == ([0, 20, 30], 4) and len(tracker.tracker.clips) == 4


def test_an_episode_that_moves_to_another_split_takes_it_on():
    save_some(DATA / "train", 2)
    ingested()
    (DATA / "val").mkdir()
    (DATA / "train/e1.npz").rename(DATA / "val/e1.npz")

    assert ingested() == {"train/e0": 0, "val/e1": 1}
    assert EpisodeStore(STORE)[1].split == "val" and EpisodeStore(STORE)[1].verify() is None


def test_a_folder_that_moves_must_take_its_exclusions_along(capsys):
    clean(save_some(DATA), drop=["e1"])
    ingested()
    DATA.rename("moved")

    ingested("source=moved", code=2)
    assert "exclusion list" in capsys.readouterr().err
    for file in Path().glob("data.excluded.*"):
        file.rename(file.name.replace("data", "moved"))
    assert [*ingested("source=moved").values()] == [0, 2, 3]


def test_a_list_of_bare_ids_is_tied_to_its_recordings_when_first_used():
    save_some(DATA, 3)
    Path("data.excluded.json").write_text('{"e1": "bad"}')
    assert ingested() == {"e0": 0, "e2": 2}
    save(DATA / "e0.npz", 1), save(DATA / "e1.npz", 0)

    assert ingested() == {"e1": 0, "e2": 2}


def test_deleting_a_dropped_duplicate_spares_its_original():
    clean(save(save_some(DATA, 2) / "e2.npz", 0).parent, drop=["e2"])
    (DATA / "e2.npz").unlink()

    assert ingested() == {"e0": 0, "e1": 1}


def test_a_damaged_file_that_is_deleted_is_forgotten():
    (save_some(DATA, 2) / "e9.npz").write_bytes(b"PK")
    ingested(code=3)
    (DATA / "e9.npz").unlink()

    assert ingested() == {"e0": 0, "e1": 1}


def test_tracks_keep_their_settings_when_the_record_is_deleted():
    prepare(open_source(save_some(DATA, 2)), STORE, drifting(speed=1))
    shutil.rmtree(STORE / "track_sets/set")

    with pytest.raises(InputError, match="speed was 1, now 2"):
        prepare(None, STORE, drifting(speed=2))


def test_exclude_must_name_episodes_and_may_not_grow_under_a_run(capsys):
    save_some(DATA)
    Path("list.json").write_text(json.dumps({"e2.npz": ""}))
    fit("exclude=list.json", code=2)
    assert "'e2.npz'. Available: e0, e1, e2" in capsys.readouterr().err

    Path("list.json").write_text("{}")
    fit("exclude=list.json")
    Path("list.json").write_text(json.dumps({"e2": ""}))
    fit("exclude=list.json", "trainer.max_steps=3", code=2)
    assert "exclude= now lists, such as e2" in capsys.readouterr().err


def test_a_resumed_run_says_that_the_store_has_grown(capsys):
    save_some(DATA)
    fit()
    save(DATA / "e7.npz", 7)
    fit("trainer.max_steps=3")

    assert "1 episodes of the store, such as e7, are new" in capsys.readouterr().out


def test_the_final_evaluation_reads_what_training_saw(monkeypatch):
    from trackpolicy.pipeline import training

    def write_then_record_anew(*arguments, write=training.export_policy):
        write(*arguments)
        for number in range(4):
            save(DATA / f"e{number}.npz", 1000 + number)
        pipeline.prepare(pipeline.configure("source=data", "store=store", "tracker=none"))
        assert min(held(STORE).values()) == 1000

    save_some(DATA)
    monkeypatch.setattr(training, "export_policy", write_then_record_anew)
    fit("eval.episodes=1", "eval.videos=0")

    assert json.loads(Path("run/eval.json").read_text())["open_loop"]["action_error"] < 5
