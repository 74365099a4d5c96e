"""Whatever names an episode gets the one that was meant, or is refused."""

import json
from pathlib import Path

import pytest
import yaml

from support.npz import fit, ingested, save
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.sources import apply_mapping, open_source
from trackpolicy.points.clicks import parse_clicks, read_clicks
from trackpolicy.tools.clean import clean
from trackpolicy.tools.recordings import Recordings

DATA = Path("data")


@pytest.fixture(autouse=True)
def episodes_001_to_012(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(1, 13):
        save(DATA / f"{number:03d}.npz", number)


@pytest.mark.parametrize("key", ["include", "exclude"])
@pytest.mark.parametrize("typed", ["[009, 010]", "['001', '013']", "day2/*"])
def test_a_filter_that_names_no_episode_is_refused(key, typed):
    source = apply_mapping(open_source(DATA), episodes={key: yaml.safe_load(typed)})
    with pytest.raises(InputError, match=f"{key} names .* no such episode"):
        source.episodes()


def test_a_filters_number_is_refused_where_it_may_mean_two_episodes():
    save(DATA / "8.npz", 80)
    with pytest.raises(InputError, match="8 may also mean '008'"):
        apply_mapping(open_source(DATA), episodes=yaml.safe_load("include: 010")).episodes()

    assert ingested("mapping.episodes.include=['8','010']") == {"8": 80, "010": 10}


@pytest.mark.parametrize("file", ["list.json", "data.excluded.json", "store/excluded.json"])
def test_one_wrong_id_in_an_exclusion_list_is_refused(file, capsys):
    ingested()
    words = [f"exclude={file}"] * (file == "list.json")
    Path(file).write_text(json.dumps({"009": "", "10": ""}))
    fit(*words, code=2)
    assert "beginning with '10'" in capsys.readouterr().err

    Path(file).write_text(json.dumps({"009": "", "010": ""}))
    ingested(*words)
    (DATA / "010.npz").unlink()  # an entry that has named a recording may outlive it
    ingested(*words)


def test_a_list_may_name_what_is_in_the_trash():
    clean(DATA, drop=["010"], to_trash=True)
    Path("data.excluded.recordings.json").unlink()

    assert len(ingested()) == 11


def clicked(episode):
    frame = {"episode": episode, "step": 0, "camera": "image", "points": {"cup": [5, 5]}}
    return {"frames": [frame]}


def test_a_click_lands_on_the_episode_that_was_typed():
    data = Recordings(DATA)
    for typed in ("001", "010", "013"):
        with pytest.raises(InputError, match="Give the id in quotes"):
            parse_clicks(clicked(yaml.safe_load(typed)), data.ids, data.load, "`points`")

    for episode, meant in {"010": "010", 0: "001"}.items():
        assert parse_clicks(clicked(episode), data.ids, data.load, "`points`")[0].episode == meant
    (file := Path("points.json")).write_text(json.dumps(clicked(8)))
    assert read_clicks(file, data.ids, data.load)[0].episode == "009"


def test_a_points_name_must_be_text():
    data, content = Recordings(DATA), clicked("001")
    content["frames"][0]["points"] = yaml.safe_load("on: [5, 5]")
    with pytest.raises(InputError, match="Put it in quotes"):
        parse_clicks(content, data.ids, data.load, "`points`")


@pytest.mark.parametrize(("typed", "cause"), [("000", "no episode '000'"), ("3", "003, or 004")])
def test_clean_takes_no_id_for_a_position(typed, cause):
    with pytest.raises(InputError, match=cause):
        clean(DATA, drop=[typed])

    assert [*clean(DATA, drop=["003", "0", 5])] == ["003", "001", "006"]
