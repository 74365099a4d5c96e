import socket
import sys

import huggingface_hub.hf_api  # now, since its shared client keeps the address that it first sees
import numpy as np
import pytest

from support.exports import varied_store
from support.footage import filmed, store_of
from support.frames import painted_frames
from support.mock_hub import REPOSITORY, TOKEN, running_hub
from trackpolicy.cli import main
from trackpolicy.datasets.errors import InputError
from trackpolicy.tools.export import export
from trackpolicy.tools.recordings import Recordings


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return varied_store(tmp_path_factory.mktemp("push") / "store").path


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    """The real client, which can reach only the mock and knows only its token."""
    look_up = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        assert host == "127.0.0.1"
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    with running_hub() as hub:
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", hub.url)
        files = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_XET", True)
        yield hub


def files_in(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def test_a_push_is_private_and_carries_the_users_own_words(store, tmp_path, hub, capsys):
    flags = ["--format", "hf", "--out", str(tmp_path / "out"), "--push", REPOSITORY]
    words = ["--description", "Towels: folded by a Franka.", "--license", "cc-by-4.0"]
    assert main(["export", str(store), *flags, *words]) == 0
    assert f"{hub.url}/datasets/{REPOSITORY}, which is private" in capsys.readouterr().out
    assert hub.private is True
    assert hub.files == files_in(tmp_path / "out")
    card = huggingface_hub.DatasetCard(hub.files["README.md"].decode())
    assert card.data.license == "cc-by-4.0"
    assert "Towels: folded by a Franka." in card.text


def test_public_is_a_choice_and_no_licence_is_made_up(store, tmp_path, hub):
    export(store, "hf", tmp_path / "out", push="towels", public=True)
    assert hub.private is False
    assert huggingface_hub.DatasetCard(hub.files["README.md"].decode()).data.license is None


def test_overwriting_removes_stale_files_and_moves_lerobots_tag(store, tmp_path, hub):
    export(store, "hf", tmp_path / "first", push=REPOSITORY)
    hub.tags = {"v3.0": {}}
    with pytest.raises(InputError, match="add --overwrite"):
        export(store, "lerobot", tmp_path / "out", push=REPOSITORY)
    export(store, "lerobot", tmp_path / "out", push=REPOSITORY, overwrite=True)
    assert hub.tags["v3.0"] == hub.files == files_in(tmp_path / "out")


@pytest.mark.parametrize(
    ("private", "options", "message"),
    [
        (False, {"overwrite": True}, "is public. Add --public"),
        (True, {"public": True}, "is private. Drop --public"),
        (True, {}, "already holds files"),
        (True, {"overwrite": True}, "no record of pushing.*: old"),
        (True, {"push": "a/b/c"}, "OWNER/NAME"),
    ],
)
def test_unsafe_pushes_are_refused_before_exporting(
    store, tmp_path, hub, private, options, message
):
    hub.private, hub.files = private, {"old": b"kept"}
    with pytest.raises(InputError, match=message):
        export(store, "hf", tmp_path / "out", **{"push": REPOSITORY} | options)
    assert (hub.files, list(tmp_path.iterdir())) == ({"old": b"kept"}, [])


def test_a_bad_token_says_how_to_log_in(store, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_expired")
    with pytest.raises(InputError, match="hf auth login"):
        export(store, "hf", tmp_path / "out", push=REPOSITORY)
    assert not any(tmp_path.iterdir())


def test_a_failed_upload_keeps_the_export(store, tmp_path, hub):
    hub.refuses_commits = True
    with pytest.raises(InputError, match=r"complete in .*out, but .*Storage limit"):
        export(store, "hf", tmp_path / "out", push=REPOSITORY)
    assert "README.md" in files_in(tmp_path / "out")


def test_a_missing_client_names_the_extra(store, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(InputError, match=r"pip install '\.\[hub\]'"):
        export(store, "hf", tmp_path / "out", push=REPOSITORY)


def test_more_files_than_the_hub_takes_are_refused_before_the_work(store, tmp_path, monkeypatch):
    monkeypatch.setattr("trackpolicy.tools.export.run._MOST_FILES", 1)
    with pytest.raises(InputError, match="10,000 files"):
        export(store, "npz", tmp_path / "out", push=REPOSITORY)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["LICENSE", "README.md", "data/train-00000.parquet"])
def test_a_file_that_was_added_or_edited_on_the_hub_survives(store, tmp_path, hub, name):
    export(store, "hf", tmp_path / "out", push=REPOSITORY)
    hub.files[name] = hub.files.get(name, b"") + b"mine"
    before = dict(hub.files)
    with pytest.raises(InputError, match=f"changed since: {name}\\. "):
        export(store, "hf", tmp_path / "out", push=REPOSITORY, overwrite=True)
    assert hub.files == before


def personal_store(path, **arrays):
    metadata = {"path": "/home/ada/take_1", "operator": {"name": "Ada"}, "success": True}
    arrays["action"] = np.zeros((3, 2), np.float32)
    episode = filmed({"top": painted_frames(3)}, arrays=arrays, fps=10, metadata=metadata)
    return store_of(path, {"take": episode}).path, metadata


@pytest.mark.parametrize("format", ["lerobot", "replay-buffer", "npz"])
def test_paths_and_names_are_pushed_only_on_request(tmp_path, hub, format, capsys):
    (store, metadata), out = personal_store(tmp_path / "store"), tmp_path / "out"
    command = ["export", str(store), "--format", format, "--out", str(out), "--push", REPOSITORY]

    assert main(command) == 0
    assert hub.files == files_in(out) and Recordings(out).load(0).metadata == {"success": True}
    assert not any(str(tmp_path).encode() in content for content in hub.files.values())
    assert "Left out of the metadata: operator, path." in capsys.readouterr().out
    if format == "npz":
        assert np.load(out / "episode_000000.npz")["uuid"] == "take"

    assert main([*command, "--overwrite", "--push-metadata"]) == 0
    assert hub.files == files_in(out) and Recordings(out).load(0).metadata == metadata


def test_an_array_of_paths_is_not_pushed(tmp_path, hub):
    store, _ = personal_store(tmp_path / "store", file=np.array(["/home/ada/0.png"] * 3))
    with pytest.raises(InputError, match="--without file"):
        export(store, "hf", tmp_path / "out", push=REPOSITORY)
    assert hub.files == {}
    assert export(store, "hf", tmp_path / "out", push=REPOSITORY, without=["file"]).url
