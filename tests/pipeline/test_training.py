import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from support.commands import overrides, train
from support.runs import checkpoint, metric, same_weights, wandb_history, wandb_records
from support.stores import camera, counting_episode, ingest
from trackpolicy.cli import main
from trackpolicy.datasets.loading.batches import Batches
from trackpolicy.datasets.loading.settings import DataSettings
from trackpolicy.datasets.loading.splits import SplitRule
from trackpolicy.datasets.loading.training_data import TrainingData, WeightedStore
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.windows.future_tracks import FutureTracks
from trackpolicy.pipeline import configure
from trackpolicy.pipeline.config.sections import plain
from trackpolicy.policy import load_policy
from trackpolicy.policy.heads.flow import FlowHead
from trackpolicy.policy.networks.mlp import MlpNetwork

DEMO = (
    "task=demo",
    "reader.episodes=4",
    "preprocess.previews=1",
    "eval.episodes=2",
    "eval.videos=1",
)
SMALL = configure("policy.head.width=8", "policy.head.depth=1", "policy.encoder.channels=4")
OPTIONS = {key: value for key, value in plain(SMALL.network).items() if key != "_target_"}


def test_the_losses_fall(trained):
    words = "trainer.max_steps=150", "trainer.log_every_n_steps=25", "optimizer.lr=1e-2"
    run_dir = trained(*words, "policy.tracks=auxiliary")
    for name in ("train/action_loss", "train/tracks_loss"):
        losses = metric(run_dir, name)
        assert losses[150] < 0.6 * losses[25]


def test_dense_tracks_are_made_and_learned_only_when_asked_for(source, tmp_path, capsys):
    def run(name, *words):
        code = train(
            "trainer.max_steps=1",
            *words,
            source=source,
            store=tmp_path / "store",
            run_dir=tmp_path / name,
        )
        targets = capsys.readouterr().out.partition("Track targets: ")[2].split()[0]
        return code, [*EpisodeStore(tmp_path / "store").track_sets], targets

    assert run("a") == (0, [], "none")
    assert run("b", "policy.track_weight=2") == run("c", "tracker=klt") == (0, ["klt"], "klt")
    assert run("d") == (0, ["klt"], "none")


def test_padding_counts_in_neither_half_of_the_loss():
    head, actions = FlowHead(3, horizon=16, action_size=2), torch.randn(1, 16, 2)
    head._predict = lambda embedded, chunk, time: torch.zeros_like(chunk)
    torch.manual_seed(0)
    noise = torch.randn(1, 16, 2)
    torch.manual_seed(0)

    loss = head.loss(torch.zeros(1, 3), actions, (torch.arange(16) < 3)[None, :, None])

    torch.testing.assert_close(loss, (actions - noise)[:, :3].square().mean())


def test_tracks_teach_the_encoder_but_are_never_an_input(store):
    item = WeightedStore(EpisodeStore(store), tracks=FutureTracks(name="klt"))
    data = TrainingData([item], DataSettings(horizon=4))
    network = MlpNetwork(data.spec, **OPTIONS)
    batch = Batches(data.spec, data.train, [1], 4, seed=0)[0]

    network(batch)["tracks"].backward()

    assert all(p.grad.any() for p in network.features.parameters())
    observed = replace(batch, tracks={}, action=None, action_mask=None)
    assert torch.equal(*(network.sample(each, torch.Generator()) for each in (observed, batch)))


def test_what_follows_a_step_does_not_change_its_inputs(tmp_path):
    first, second = counting_episode(8), counting_episode(8)
    frames = np.stack(list(second.cameras["image"].read()))
    frames[5:], second.arrays["state"][5:] = 0, 99
    second.cameras["image"] = camera(frames)
    store = ingest([first, second], tmp_path)
    (windows,) = TrainingData(
        [WeightedStore(store)], DataSettings(split=SplitRule(val_ratio=0))
    ).train

    np.testing.assert_equal(windows[4]["obs"], windows[8 + 4]["obs"])
    assert not np.array_equal(windows[5]["obs"]["image"], windows[8 + 5]["obs"]["image"])


def test_a_target_in_the_corner_of_a_large_frame_is_seen_on_defaults(tmp_path):
    frames = np.zeros((2, 480, 640, 3), np.uint8)
    marked = frames.copy()
    marked[:, -12:, -12:] = 255
    ingest([counting_episode(2, cameras={"image": camera(frames)})], tmp_path / "store")
    words = ("trainer.max_steps=1", "policy.limits.enabled=false")  # they would hide the network
    assert train(*words, store=tmp_path / "store", run_dir=tmp_path / "run") == 0
    policy, state = load_policy(tmp_path / "run/policy"), np.zeros((1, 2, 2))

    chunks = [policy.predict({"image": clip[None], "state": state}) for clip in (frames, marked)]

    assert not np.array_equal(*chunks)


@pytest.fixture(scope="module")
def baseline(store, tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("run")
    assert train("trainer.max_steps=3", store=store, run_dir=run_dir) == 0
    return run_dir


def test_the_same_options_give_the_same_weights(trained, baseline):
    assert same_weights(trained(), baseline)


def test_validating_and_logging_do_not_change_the_weights(trained, baseline):
    run_dir = trained("trainer.val_check_interval=1", "trainer.log_every_n_steps=1")

    losses = metric(run_dir, "val/loss")
    assert same_weights(run_dir, baseline) and list(losses) == [1, 2, 3]
    assert checkpoint(run_dir, "best")["global_step"] == min(losses, key=losses.get)


def test_augmenting_on_the_device_trains_alike(trained):
    words = ("augment=strong", "trainer.precision=32-true", "policy.tracks=auxiliary")
    runs = [trained(*words, f"data.augment_on_device={where}") for where in ("true", "false")]
    first, second = (metric(run_dir, "train/loss")[3] for run_dir in runs)
    assert first == pytest.approx(second, rel=0.01) and first != second


def test_a_mix_of_robots_trains_and_each_acts_in_its_own_terms(trained, tmp_path):
    other = counting_episode(20, fps=20)
    other.arrays = {
        "joints": np.ones((20, 3)).cumsum(0),
        "action": 900 + np.ones((20, 4)).cumsum(0),
    }
    ingest([other], tmp_path)
    mix = f"data.mix=[{{store:{tmp_path},weight:0.5,aliases:{{img:image,state:joints}}}}]"
    folder = trained(mix, "data.fps=10") / "policy"
    frames = next(other.cameras["image"].read())[None] | np.uint8(np.arange(48)[:, None] * 5)

    own = load_policy(folder).act({"img": frames, "state": np.zeros((1, 2))})
    theirs = load_policy(folder, robot=1).act({"img": frames, "state": np.zeros((1, 3))})

    assert own.shape == (1, 2) and np.abs(own).max() < 50
    assert theirs.shape == (1, 4) and np.abs(theirs - 910).max() < 100


def test_the_demo_is_tracked_trained_evaluated_and_logged(tmp_path, capsys):
    run_dir, places = tmp_path / "run", {"store": tmp_path / "store", "run_dir": tmp_path / "run"}
    for steps in (4, 8):
        words = ("trainer.log_every_n_steps=2", "trainer.val_check_interval=4")
        words += ("logger.upload_footage=true", "policy.tracks=auxiliary")
        assert train(*DEMO, *words, f"trainer.max_steps={steps}", logger="wandb", **places) == 0

    result = json.loads((run_dir / "eval.json").read_text())
    assert (result["episodes"], result["seeds"]) == (2, [100_000, 100_001])
    printed = capsys.readouterr().out
    assert f"Score {result['score']:.3f}" in printed and "Inputs: image 48x48, agent_pos" in printed
    assert all(
        str(path) in printed for path in (run_dir / "policy", result["videos"][0], "previews")
    )

    files = sorted(run_dir.glob("wandb/offline-run-*/*.wandb"))
    sittings = [list(wandb_records(file)) for file in files]
    runs = [next(r.run for r in records if r.HasField("run")) for records in sittings]
    assert len(runs) == 2 and runs[0].display_name == runs[1].display_name
    config = {item.key: json.loads(item.value_json) for item in runs[0].config.update}
    assert config["task"]["name"] == "demo"
    rows = [row for records in sittings for row in wandb_history(records)]
    assert [row["step"] for row in rows if "train/action_loss" in row] == [2, 4, 6, 8]
    logged = {key: value for row in rows for key, value in row.items()}
    assert logged["eval/score"] == result["score"] and 0 < logged["train/data_wait_share"] < 1
    for name in ("train/tracks_loss", "train/lr", "train/samples_per_second", "val/action_error"):
        assert logged[name] > 0
    for name in ("tracks/image", "tracks/preview_0", "eval/rollout_0"):
        assert (files[1].parent / "files" / logged[f"{name}.path"]).stat().st_size > 1000

    assert main(["eval", *overrides(*DEMO, run_dir=run_dir)]) == 0
    assert json.loads((run_dir / "eval.json").read_text()) == result


def test_real_push_t_teaches_a_detector_and_rolls_out_without_keypoints(real_data, tmp_path):
    words = overrides(
        *(
            "task=pusht",
            "tracker=none",
            "mapping.episodes.first=3",
            "logger=csv",
            "eval.episodes=1",
        ),
        *("trainer.max_steps=60", "trainer.log_every_n_steps=10", "optimizer.warmup_steps=5"),
        *("data.batch_size=8", "policy.head.width=16", "policy.detector.channels=16"),
        source=real_data / "pusht/pusht_cchi_v7_replay.zarr",
        store=tmp_path / "store",
        run_dir=tmp_path,
    )
    assert main(["train", *words]) == 0

    errors = metric(tmp_path, "train/keypoints_px_loss")
    assert errors[60] < 0.7 * errors[10]
    assert list(load_policy(tmp_path / "policy").inputs) == ["image", "agent_pos"]
    assert json.loads((tmp_path / "eval.json").read_text())["episodes"] == 1


def test_a_sweep_gives_each_job_a_folder_in_one_group(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert train("seed=1,2", "trainer.max_steps=1", logger="wandb", store=store, after=["-m"]) == 0

    files = list(tmp_path.glob("outputs/runs/*/wandb/offline-run-*/*.wandb"))
    runs = [next(r.run for r in wandb_records(file) if r.HasField("run")) for file in files]
    assert len({run.run_id for run in runs}) == len({file.parents[2] for file in files}) == 2
    assert runs[0].run_group == runs[1].run_group != ""


def test_a_sweep_runs_through_submitit(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # submitit's local launcher makes a folder for each job only after starting it, which is a race.
    launcher = ("hydra/launcher=submitit_local", "hydra.launcher.submitit_folder=jobs")
    words = ("seed=1,2", "trainer.max_steps=1", *launcher)
    assert train(*words, store=store, run_dir="sweep", after=["-m"]) == 0
    assert len(list(tmp_path.glob("sweep/*/policy/model.safetensors"))) == 2


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", ["true", "false"])
def test_training_on_a_gpu(trained, compiled):
    words = ("trainer.accelerator=cuda", "trainer.devices=1", f"trainer.compile={compiled}")
    run_dir = trained(*words, "augment=strong", "trainer.max_steps=150", "optimizer.lr=1e-2")
    losses = metric(run_dir, "train/action_loss")
    assert losses[150] < losses[50]
