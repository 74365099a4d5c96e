"""Sources at hf://, s3:// and gs://, against servers on the loopback interface."""

import json
import os
import shutil
import socket
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import h5py
import numpy as np
import pytest
from huggingface_hub import constants as hub

from support import bags, buffers, hdf5, lerobot, npz, rlds
from support.clips import write_clip
from support.commands import free_port, stage
from support.frames import painted_frames
from support.remote import KEY, SECRET, TOKEN, serving_s3, standing_in
from trackpolicy.cli import main
from trackpolicy.common.errors import InputError
from trackpolicy.common.urls import without_credentials
from trackpolicy.datasets.images import encode_png
from trackpolicy.datasets.sources import mirror, open_source
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.pipeline import configure
from trackpolicy.pipeline.config.records import log_config

HUB = "hf://datasets/lab/set"


def point_clients_at(address, monkeypatch):
    for name in ("AWS_ENDPOINT_URL", "HF_ENDPOINT", "STORAGE_EMULATOR_HOST"):
        monkeypatch.setenv(name, address)
    # The Hub's client has read its variable at import.
    template = hub.HUGGINGFACE_CO_URL_TEMPLATE.replace(hub.ENDPOINT, address)
    monkeypatch.setattr(hub, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(hub, "ENDPOINT", address)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No library finds the user's credentials, or looks beyond this machine for others."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    point_clients_at(f"http://127.0.0.1:{free_port()}", monkeypatch)
    for name, value in {
        **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull),
        **{"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "HF_TOKEN": TOKEN},
        **{"AWS_EC2_METADATA_DISABLED": "true", "AWS_MAX_ATTEMPTS": "1", "no_proxy": "127.0.0.1"},
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon"})
    monkeypatch.setattr(mirror, "_mirrors", {})
    look_up = socket.getaddrinfo

    def loopback_only(host, *args, **options):
        assert host in ("127.0.0.1", "localhost")
        return look_up(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)


@pytest.fixture(scope="module")
def s3_server(tmp_path_factory):
    with serving_s3(folder := tmp_path_factory.mktemp("s3")) as address:
        yield folder, address


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """A folder, and its URL."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server[1])
    (folder := s3_server[0] / uuid.uuid4().hex / "my set").mkdir(parents=True)
    return folder, f"s3://{folder.parent.name}/my set"


@pytest.fixture
def server(tmp_path, monkeypatch):
    with standing_in(tmp_path / "served") as server:
        point_clients_at(server.url, monkeypatch)
        yield server


def cached(pattern="*"):
    """The names of the files that have been fetched."""
    files = Path("cache").glob(f"trackpolicy/remote/*/files/**/{pattern}")
    return sorted(file.name for file in files if file.is_file() and file.stat().st_size)


def content(episode):
    frames = {name: np.array([*camera.frames()]) for name, camera in episode.cameras.items()}
    return frames, episode.arrays, episode.instruction, episode.fps


def ingest(url, *words):
    return stage("preprocess", f"source={url}", "store=store", "tracker=none", *words)


def write_rlds(folder):
    declared = rlds.schema({"action": rlds.tensor(2)})
    shards = [[{"steps": [{"action": np.float32([n, t])} for t in range(3)]}] for n in range(3)]
    rlds.write_rlds(folder, declared, train=shards)


def write_miscounted_rlds(folder):
    write_rlds(folder)
    wrong = {"shardLengths": ["2", "1", "1"]}
    rlds.edit_json(folder / "dataset_info.json", lambda info: info["splits"][0].update(wrong))


def write_bags(folder, suffix):
    for n in range(3):
        messages = [(t / 10, "/joints", bags.joints(a=n, b=t)) for t in range(5)]
        bags.write_bag(folder / f"b{n}{suffix}", messages)


def write_tables(folder):
    for n in range(3):
        write_clip(folder / f"take_{n}_left.mp4", range(n, n + 4))
        (folder / f"take_{n}.json").write_text(json.dumps({"action": [[n, 0.5]] * 4}))


def write_pictures(folder):
    for n, picture in enumerate(painted_frames(3)):
        (folder / f"p{n}").mkdir()
        (folder / f"p{n}/{n}.png").write_bytes(encode_png(picture))


def write_linked(folder):
    hdf5.write_tree(folder / "part.h5", {"values": np.arange(12.0).reshape(6, 2)})
    hdf5.write_tree(folder / "e0.h5", {"action": h5py.ExternalLink("part.h5", "values")})


def write_zipped(folder):
    buffers.zip_folder(buffers.write_buffer(Path("b.zarr")), folder / "b.zarr.zip")


# How each is written, a pattern for its bulky files, and those that the last episode needs.
FORMATS = {
    "lerobot v2": (
        lambda at: lerobot.write_v2(at, [3, 4, 5]),
        "episode_*",
        ["episode_000002.mp4", "episode_000002.parquet"],
    ),
    "lerobot v3": (
        lambda at: lerobot.write_v3(at, [3, 4, 5], {lerobot.FRONT: [0, 1, 1]}),
        "*.mp4",
        ["file-001.mp4"],
    ),
    "rlds": (write_rlds, "toy*", ["toy-train.tfrecord-00002-of-00003"]),
    "miscounted rlds": (write_miscounted_rlds, "toy*", ["toy-train.tfrecord-00002-of-00003"]),
    "hdf5": (
        lambda at: [hdf5.write_aloha(at / f"e{k}.hdf5", k) for k in range(3)],
        "*",
        ["e2.hdf5"],
    ),
    "linked hdf5": (write_linked, "*", ["e0.h5", "part.h5"]),
    "npz": (npz.save_some, "*", ["e3.npz"]),
    "zarr": (lambda at: buffers.write_buffer(at, (4, 4, 4)), "*.0.0", ["2.0.0.0"]),
    "zipped zarr": (write_zipped, "*", ["b.zarr.zip"]),
    "real robot": (lambda at: buffers.write_recording(at, [4, 4], cameras=[0]), "*.mp4", ["0.mp4"]),
    "mcap": (lambda at: write_bags(at, ".mcap"), "*", ["b2.mcap"]),
    "ros 2": (lambda at: write_bags(at, ""), "*.db3", ["b2.db3"]),
    "tables": (write_tables, "*.mp4", ["take_2_left.mp4"]),
    "videos": (lambda at: [write_clip(at / f"{n}.mp4", [n, 9]) for n in (0, 1)], "*", ["1.mp4"]),
    "pictures": (write_pictures, "*", ["2.png"]),
}


@pytest.mark.parametrize("name", FORMATS)
def test_an_episode_needs_only_its_own_files_and_equals_the_local_one(name, bucket):
    (folder, url), (write, pattern, needed) = bucket, FORMATS[name]
    write(folder)
    local, remote = open_source(folder), open_source(url)

    listing = remote.episodes()
    last = content(remote.load(listing[-1].id))

    assert [(r.id, r.length) for r in listing] == [(r.id, r.length) for r in local.episodes()]
    np.testing.assert_equal(last, content(local.load(listing[-1].id)))
    assert cached(pattern) == needed
    assert open_source(url).episodes() == listing  # fetching changes no stamp


def test_a_single_file(bucket):
    hdf5.write_robomimic(bucket[0] / "lift.hdf5")

    source = open_source(f"{bucket[1]}/lift.hdf5")

    assert source.load("lift.hdf5/data/demo_1").length == 6


@pytest.mark.parametrize("url", [f"{HUB}@v2.1/", "gs://lab"])
def test_filters_limit_the_download_and_a_second_run_needs_none(url, server):
    lerobot.write_v2(server.folder, [3, 4, 5])

    assert ingest(url, "mapping.episodes.first=2", "mapping.episodes.exclude=[*0]") == 0

    (episode,) = EpisodeStore("store")
    assert episode.array("index").ravel().tolist() == [3, 4, 5, 6]
    fetched = [Path(name).name for name, _, _ in server.sent if "episode_" in name]
    assert sorted(fetched) == ["episode_000001.mp4", "episode_000001.parquet"]
    server.sent.clear()
    assert ingest(url, "mapping.episodes.first=2", "mapping.episodes.exclude=[*0]") == 0
    assert server.sent == []


def test_changes_in_the_bucket_are_noticed(bucket):
    folder, url = bucket
    assert ingest(url) == 2  # it has no files yet
    npz.save_some(folder, 3)
    assert ingest(url) == 0
    npz.save(folder / "e1.npz", 7)  # of the same size
    npz.save(folder / "new/e5.npz", 5)
    (folder / "e2.npz").unlink()

    assert ingest(url) == 0

    assert npz.held("store") == {"e0": 0, "e1": 7, "e2": 2, "new/e5": 5}  # as with a local source
    assert cached() == ["e0.npz", "e1.npz", "e5.npz"]


@pytest.fixture
def in_ranges(server, monkeypatch):
    """Two episodes, each of which takes several requests."""
    monkeypatch.setattr(mirror, "_REQUEST_BYTES", 500)
    lerobot.write_v2(server.folder, [3, 4])
    return lerobot.v2_video(server.folder, 1)


@pytest.mark.parametrize("url", [HUB, "gs://lab"])
def test_a_break_stops_the_run_and_the_next_continues_the_file(url, in_ranges, server, capsys):
    video = in_ranges.relative_to(server.folder).as_posix()
    server.before_download = lambda name, start: name == video and start >= 1000 and 400

    assert ingest(url, "preprocess.allow_failed=true") == 2
    assert "The same command resumes" in capsys.readouterr().err
    assert cached("*.mp4") == ["episode_000000.mp4"]

    server.before_download, server.sent = lambda name, start: None, []
    assert ingest(url) == 0
    assert [(name, start) for name, start, _ in server.sent] == [
        (video, start) for start in range(1000, in_ranges.stat().st_size, 500)
    ]
    assert next(Path("cache").rglob(in_ranges.name)).read_bytes() == in_ranges.read_bytes()
    assert [len(episode) for episode in EpisodeStore("store")] == [3, 4]


@pytest.mark.parametrize("url", [HUB, "gs://lab"])
@pytest.mark.parametrize("change", [lambda old: old[::-1], lambda old: old[:1200]])
def test_a_file_that_changes_during_its_download_is_not_kept(url, change, in_ranges, server):
    source, new = open_source(url), change(in_ranges.read_bytes())

    def overwrite(name, start):
        if name.endswith(".mp4") and start == 1000:
            in_ranges.write_bytes(new)

    server.before_download = overwrite

    with pytest.raises(InputError, match=r"episode_000001\.mp4 was changed or cut off"):
        source.load("episode_000001")
    assert cached("*.mp4") == []


def test_a_failed_listing_is_not_taken_for_damage(server):
    hdf5.write_robomimic(server.folder / "lift.hdf5")
    server.before_download = lambda name, start: 403

    with pytest.raises(InputError, match=r"Access to hf://datasets/lab/set was denied.*HF_TOKEN"):
        open_source(HUB).episodes()


def test_a_file_that_several_want_at_once_is_fetched_once(in_ranges, server):
    def fetch(_):
        own = mirror.Mirror(Path("shared").absolute(), remote := mirror.RemoteFolder(HUB))
        own.update(remote)
        own.fetch(path := own.root / in_ranges.relative_to(server.folder))
        return path.read_bytes()

    with ThreadPoolExecutor(4) as ranks:
        assert [*ranks.map(fetch, range(4))] == [in_ranges.read_bytes()] * 4
    assert sum(size for _, _, size in server.sent) == in_ranges.stat().st_size


def test_training_keeps_no_credentials_and_shows_wandb_no_url(bucket, capsys):
    folder, url = bucket
    npz.save_some(folder)

    npz.fit(source=url)

    assert (
        Path("run/policy/model.safetensors").exists() and url in Path("run/config.yaml").read_text()
    )
    written = [file.read_bytes() for file in Path().rglob("*") if file.is_file()]
    for text in [*written, *map(str.encode, capsys.readouterr())]:
        assert KEY.encode() not in text and SECRET.encode() not in text
    shown = log_config(configure(f"source={url}", "logger=wandb")).shown
    assert shown["source"] == "(local path)" and folder.parent.name not in str(shown)


def test_added_videos_and_corrections(bucket):
    folder, url = bucket
    npz.save_some(Path("data"), 2)
    npz.save(folder / "fixes/c.npz", 8, intervention=np.ones(6, bool))
    npz.save(folder / "films/v.npz", 9)

    assert ingest("data", f"corrections={url}/fixes", f"videos={url}/films") == 0

    episodes = {episode.id: episode for episode in EpisodeStore("store")}
    assert [*episodes] == ["e0", "e1", "corrections/c", "added videos/v"]
    assert episodes["corrections/c"].array("action")[0, 0] == 8


def test_inspect_reads_only_the_first_episodes(server, capsys):
    lerobot.write_v2(server.folder, [3, 4, 5])

    assert main(["inspect", HUB, "--first", "2", "--json"]) == 0

    found = json.loads(capsys.readouterr().out)
    assert (found["path"], found["format"], found["steps"]) == (HUB, "lerobot", 7)
    assert cached("*.mp4") == ["episode_000000.mp4", "episode_000001.mp4"]


def test_a_store_in_a_bucket_is_refused(bucket):
    npz.save_some(Path("data"), 1)
    npz.ingested()
    shutil.copytree("store", bucket[0], dirs_exist_ok=True)

    with pytest.raises(InputError, match="is a trackpolicy store"):
        open_source(bucket[1])


@pytest.mark.parametrize(
    "word", ["store=s3://lab/x", "run_dir=gs://lab/x", "data.mix=[{store:'s3://lab/x'}]"]
)
def test_other_keys_refuse_a_url(word, capsys):
    assert stage("train", "source=data", word) == 2
    assert f"{word.partition('=')[0]} takes a local path" in capsys.readouterr().err
    assert not [*Path().iterdir()]


@pytest.mark.parametrize(
    "word",
    [
        f"source=s3://{KEY}:{SECRET}@lab/set",
        f"source=s3://{KEY}:a/{SECRET}@lab/set",
        f"source=hf://{TOKEN}@datasets/lab/set",
        f"videos=hf://datasets/{TOKEN}@lab/set",
        f"corrections=https://lab.invalid/set?X-Amz-Signature={SECRET}",
    ],
)
def test_credentials_in_a_url_are_refused_and_not_repeated(word, capsys):
    assert stage("train", "task=custom", word) == 2
    assert main(["train", "-m", "task=custom", word, "seed=0,1"]) == 2
    assert main(["inspect", word.partition("=")[2]]) == 2

    shown = "".join(capsys.readouterr())
    assert shown.count("give credentials in the environment") == 3
    assert not any(secret in shown for secret in (KEY, SECRET, TOKEN)) and not [*Path().iterdir()]


def test_a_librarys_message_loses_its_credentials():
    message = "403 for url 'https://me:word@cdn.invalid/a.mp4?Signature=abc'. Why?"

    assert without_credentials(message) == "403 for url 'https://cdn.invalid/a.mp4'. Why?"


@pytest.mark.parametrize(
    ("url", "variables", "message"),
    [
        ("s3://absent/set", {}, r"s3://absent/set was not found.*spelling"),
        ("{url}/typo", {}, r"no files at s3://.*/typo"),
        ("{url}", {"AWS_SECRET_ACCESS_KEY": "wrong"}, r"was denied.*AWS_PROFILE"),
        ("{url}", {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, r"denied.*S3_ANON"),
        ("{url}", {"AWS_ENDPOINT_URL": "{closed}"}, r"not be reached.*AWS_ENDPOINT_URL"),
        ("hf://datasets/lab/other", {}, r"lab/other was not found.*spelling"),
        (HUB, {"HF_TOKEN": "hf_wrong"}, r"was not found.*private or gated.*HF_TOKEN"),
        ("hf://lab/set", {}, "Give one of hf://datasets/OWNER/NAME"),
    ],
)
def test_errors_give_the_cause_and_the_fix(url, variables, message, server, bucket, monkeypatch):
    npz.save_some(bucket[0], 1)
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(closed=f"http://127.0.0.1:{free_port()}"))

    with pytest.raises(InputError, match=message):
        open_source(url.format(url=bucket[1]))


@pytest.mark.parametrize(
    ("url", "module", "extra"),
    [(HUB, "huggingface_hub", "hub"), ("s3://a", "s3fs", "s3"), ("gs://a", "gcsfs.core", "gs")],
)
def test_a_missing_extra_is_named(url, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)

    with pytest.raises(InputError, match=rf"pip install '\.\[{extra}\]'"):
        open_source(url)
