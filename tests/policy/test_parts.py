"""Encoders, heads and uses of tracks: together, and what is particular to each."""

import itertools
import json
import shutil
import sys
from dataclasses import replace

import hydra
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from support.commands import overrides, run, stage
from support.policies import RESNET, VIT, fit, write_text_encoder
from support.runs import checkpoint, metric
from support.stores import ingest
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.images import resize_points
from trackpolicy.datasets.loading.batches import Batches
from trackpolicy.datasets.loading.settings import DataSettings
from trackpolicy.datasets.loading.splits import SplitRule
from trackpolicy.datasets.loading.training_data import TrainingData, WeightedStore
from trackpolicy.datasets.spec.augmentation import Augmentation
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.windows.future_tracks import FutureTracks
from trackpolicy.demo.drawing import draw
from trackpolicy.demo.scene import DemoScene
from trackpolicy.demo.source import DemoSource
from trackpolicy.pipeline.config.sections import plain
from trackpolicy.policy import load_policy
from trackpolicy.policy.building import build_module
from trackpolicy.policy.deploy.export import read_predictor
from trackpolicy.policy.encoders.backbone import TimmEncoder
from trackpolicy.policy.encoders.tokens import PointTokens
from trackpolicy.policy.features.language import ModelEncoder
from trackpolicy.policy.heads.diffusion import DiffusionHead
from trackpolicy.policy.heads.flow import FlowHead
from trackpolicy.policy.heads.transformer import TransformerHead

RED, BLUE = (f"Carry the {colour} block to the green pad." for colour in ("red", "blue"))
TOKENS = ["inputs=[image,agent_pos,truth]", "policy.tokens=[truth]"]
ACT = """
import sys, numpy as np
from trackpolicy.policy import load_policy
for folder in sys.argv[1:]:
    policy = load_policy(folder)
    policy.limits.observations = "ignore"
    seen = {key: np.full((2, *shape), 40, np.uint8) for key, shape in policy.inputs.items()}
    action = policy.act(seen | {"instruction": ["the red block", "the blue block"]})
    assert action.shape == (2, 2) and np.isfinite(action).all(), folder
    print("acted")
"""


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    store = tmp_path_factory.mktemp("demo")
    words = overrides("experiment=demo_language", "reader.episodes=4", store=store)
    assert stage("preprocess", *words, "preprocess.previews=0") == 0
    return store


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return write_text_encoder(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    """From video alone, of a camera with another name and size."""
    folder, source = tmp_path_factory.mktemp("predictor"), DemoSource(3)
    episodes = [source.load(ref.id) for ref in source.episodes()]
    videos = [
        replace(e, cameras={"top": e.cameras["image"]}, arrays={}, columns={}, tracks=tracks)
        for e in episodes
        for tracks in [{"exact": {"top": e.tracks["truth"]["image"]}}]
    ]
    ingest(videos, folder / "store")
    words = ("policy=track_predictor", "tracks.name=exact", "data.image_size=[24,40]")
    schedule = ("trainer.max_steps=60", "trainer.log_every_n_steps=10", "optimizer.lr=1e-2")
    return fit(folder / "store", folder, *words, *schedule, "data.val_batches=2")


@pytest.fixture(autouse=True)
def any_predictor_guides(monkeypatch):
    """These have hardly learned. tests/pipeline/test_guidance.py has their refusal."""
    monkeypatch.setattr("trackpolicy.pipeline.guidance._beats_standing_still", lambda *_: True)


def guided(predictor):
    return ["policy.tracks=guided", f"policy.predictor={predictor}"]


def history(**more):
    frames = np.stack([DemoScene().reset(seed=seed)[0]["image"] for seed in (0, 1)])
    return {"image": frames[None], "agent_pos": np.full((1, 2, 2), 40.0)} | more


def test_every_combination_trains_and_acts_in_a_fresh_process(demo, bert, predictor, tmp_path):
    needed = tmp_path / "needed"
    demo, bert, predictor = (shutil.copytree(p, needed / p.name) for p in (demo, bert, predictor))
    encoders = [
        ["encoder=cnn"],
        [*RESNET, "policy.encoder.group_norm=true"],
        VIT,
        ["encoder=none", "policy.detect=[truth]"],
        TOKENS,
        [f"policy.language={bert}"],
    ]
    heads = [["policy=flow"], ["policy=diffusion"], ["policy=bc"]]
    uses = [["policy.tracks=none"], ["policy.tracks=auxiliary"], guided(predictor)]
    folders = [
        fit(demo, tmp_path / str(number), *itertools.chain(*parts))
        for number, parts in enumerate(itertools.product(encoders, heads, uses))
    ]
    shutil.rmtree(needed)

    printed = run([sys.executable, "-c", ACT, *folders], env={"HF_HUB_OFFLINE": "1"})

    assert printed.count("acted") == 54


@pytest.mark.parametrize("task", ["demo", "pusht", "droid"])
@pytest.mark.parametrize("policy", ["flow", "diffusion", "bc"])
def test_a_task_leaves_the_head_and_the_encoder_free(task, policy):
    with hydra.initialize_config_module("trackpolicy.configs", version_base="1.3"):
        cfg = hydra.compose("config", [f"task={task}", f"policy={policy}", "encoder=resnet18"])
    assert cfg.policy.encoder.name.startswith("resnet18")
    head = build_module(plain(cfg.policy.head), 4, 8, 3)
    assert head.sample(torch.zeros(1, 4), torch.Generator()).shape == (1, 8, 3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: DiffusionHead(32, 3, 1, width=16, depth=1, kernel=3, steps=5),
        lambda: DiffusionHead(32, 3, 1, 16, 1, 3, "ddpm", 20, 20, "epsilon", clip=1.0),
        lambda: FlowHead(32, 3, 40, width=16, depth=1),  # narrower than its chunk
        lambda: TransformerHead(32, 3, 1, width=16, depth=1),
    ],
)
def test_a_head_learns_the_chunk_that_its_context_asks_for(make):
    torch.manual_seed(0)
    head, context = make(), torch.tensor([[-1.0], [1.0]]).repeat(8, 1)
    actions = context[:, None] * torch.tensor([[0.8], [-0.4], [0.2]])
    actions = actions.expand_as(head.sample(context.expand(-1, 32), torch.Generator()))
    optimizer = torch.optim.Adam(head.parameters(), fused=True)
    for rate in np.linspace(5e-3, 0, 180):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        head.loss(context.expand(-1, 32), actions, torch.ones_like(actions, dtype=bool)).backward()
        optimizer.step()

    chunks = head.sample(context.expand(-1, 32), torch.Generator())
    assert (chunks - actions).abs().mean() < 0.1


def test_ensembling_averages_the_chunks_that_cover_a_step(demo, tmp_path):
    words = ("policy=bc", f"policy.ensembling={np.log(2)}", "data.actions.angles=[1]")
    policy = load_policy(fit(demo, tmp_path, *words, "policy.limits.enabled=false"))
    plans = iter([[[10, 178], [20, 178]], [[50, -178], [60, 0]], [[90, 0], [0, 0]]])
    policy._chunk = lambda *_: np.array([next(plans)], np.float32)
    step = {key: values[:, 0] for key, values in history().items()}

    actions = np.concatenate([policy.act(step) for _ in range(3)])

    np.testing.assert_allclose(actions[:, 0], [10, 30, 70], rtol=1e-5)
    assert actions[1, 1] == pytest.approx(179 + 1 / 3)  # degrees, across the seam, not through zero


def test_an_export_never_asks_for_pretrained_weights(demo, tmp_path, monkeypatch):
    import timm

    create, asked = timm.create_model, []

    def without_weights(name, pretrained, **options):
        asked.append(pretrained)
        return create(name, False, **options)

    monkeypatch.setattr(timm, "create_model", without_weights)
    load_policy(fit(demo, tmp_path, *RESNET, "policy.encoder.pretrained=true"))
    assert asked == [True, False]


def test_group_norm_makes_a_frame_independent_of_its_batch():
    frames = torch.randn(3, 3, 32, 32)
    for group_norm in (False, True):
        encoder = TimmEncoder("resnet18", stage=1, group_norm=group_norm)
        assert torch.allclose(encoder(frames)[:1], encoder(frames[:1]), atol=1e-5) == group_norm


def test_hidden_points_count_for_nothing():
    tokens, points = PointTokens(2, 3), torch.randn(3, 2)
    moved, visible = points + torch.tensor([[0], [0], [5]]), torch.tensor([True, True, False])
    assert torch.equal(tokens(points, visible), tokens(moved, visible))
    assert not torch.equal(tokens(points), tokens(moved))
    assert not tokens(points, torch.zeros(3, dtype=bool)).any()


def test_nan_hides_a_point_from_a_policy(demo, tmp_path):
    policy = load_policy(fit(demo, tmp_path, *TOKENS))
    chunks = []
    for first in (np.nan, -50.0, 0.0):
        points = np.full((1, 2, 28, 2), 30.0)
        points[:, :, 0] = first
        chunks.append(policy.predict(history(truth=points)))
    assert np.array_equal(chunks[0], chunks[1]) and not np.array_equal(chunks[0], chunks[2])


def test_a_known_track_set_gives_each_window_its_own_points(demo):
    store, size = EpisodeStore(demo), (48, 48)
    settings = DataSettings(
        labels=["truth"],
        image_points={"truth": {"camera": "image"}, "agent_pos": {"camera": "image"}},
        image_size=size,
        split=SplitRule(val_ratio=0),
    )
    data = TrainingData([WeightedStore(store)], settings)
    batch = Batches(data.spec, data.train, [1], len(data.train[0]), seed=0)[0]
    shifted = replace(data.spec, augmentation=Augmentation(shift=0.1))

    hidden = sum((~episode.tracks("image", "truth").visible).sum() for episode in store)
    assert (~batch.visible["truth"][:, -1]).sum().item() == hidden > 0
    for obs in (batch.obs, Batches(shifted, data.train, [1], 16, seed=0)[0].obs):
        ring = obs["truth"][:, :, 8:12].mean(axis=2)  # four points around the gripper
        np.testing.assert_allclose(ring, obs["agent_pos"], atol=1e-3)


def test_the_two_goals_look_alike():
    scene = DemoScene(two_goals=True)
    seen = [scene.reset(seed=seed)[0] for seed in range(8)]
    layout = scene.layout
    other = layout._replace(
        block=layout.distractor, distractor=layout.block, swapped=not layout.swapped
    )
    assert {observation["instruction"] for observation in seen} == {RED, BLUE}
    assert seen[0] in scene.observation_space and np.array_equal(draw(layout), draw(other))


def test_an_instruction_is_embedded_once(bert):
    text, calls = ModelEncoder(str(bert)), []
    text._model.register_forward_hook(lambda *_: calls.append(1))
    first, second = text.embed(np.array([RED, BLUE, RED])), text.embed(np.array([BLUE, ""]))
    assert len(calls) == 2 and torch.equal(first[1], second[0]) and not second[1].any()


@pytest.mark.parametrize("through_predictor", [False, True])
def test_the_instruction_reaches_the_actions(demo, bert, tmp_path, through_predictor):
    words = [f"policy.language={bert}"]
    if through_predictor:
        words = guided(fit(demo, tmp_path / "first", "policy=track_predictor", *words))
    policy = load_policy(fit(demo, tmp_path, *words, "data.val_batches=1"))

    red, blue = (policy.predict(history(instruction=[told])) for told in (RED, BLUE))

    assert policy.inputs["instruction"] == () and not np.array_equal(red, blue)
    assert np.array_equal(policy.predict(history(instruction=[[RED, BLUE]])), blue)
    with pytest.raises(InputError, match="Give a string"):
        policy.predict(history(instruction=[3]))


def test_a_predictor_learns_from_video_alone_and_shows_its_work(predictor):
    run_dir = predictor.parent
    for name in ("train/tracks_loss", "train/visibility_loss"):
        assert metric(run_dir, name)[60] < metric(run_dir, name)[10]
    assert metric(run_dir, "val/track_error_px")[60] > 0
    assert metric(run_dir, "val/standstill_error_px")[60] > 0
    assert [path for path in run_dir.rglob("*.png") if "top" in str(path.relative_to(run_dir))]
    with pytest.raises(InputError, match="does not act"):
        load_policy(predictor)


def test_a_predictor_answers_in_the_pixels_of_any_frame(predictor):
    network = read_predictor(predictor, ()).network
    queries, answers = np.array([[[3.0, 4.0], [30.0, 20.0]]]), []
    for size in ((24, 40), (96, 60)):
        points = torch.tensor(resize_points(queries, (24, 40), size)).float()
        xy, _ = network.predict(torch.full((1, *size, 3), 90, dtype=torch.uint8), points, None)
        answers.append(resize_points(xy.detach().numpy(), size, (24, 40)))
    np.testing.assert_allclose(*answers, atol=1e-3)


def test_a_guided_policy_reads_a_predictor_that_it_leaves_unchanged(demo, predictor, tmp_path):
    folder = fit(demo, tmp_path, "encoder=none", *guided(predictor))
    policy, seen = load_policy(folder), history()

    held = (path / "model.safetensors" for path in (predictor, folder / "predictor"))
    trained = checkpoint(tmp_path)["state_dict"]
    for weights in map(load_file, held):
        assert all(torch.equal(w, trained[f"network.predictor.{k}"]) for k, w in weights.items())
    assert not np.array_equal(
        policy.predict(seen), policy.predict(seen | {"image": ~seen["image"]})
    )


def test_a_guide_asks_about_an_input_where_it_lies_in_the_frame(demo, predictor, tmp_path):
    words = ("+data.image_points.agent_pos.camera=image", "policy.guide_grid=0", "encoder=none")
    policy, asked = load_policy(fit(demo, tmp_path, *words, *guided(predictor))), []
    (inner,) = policy.network.guides
    predict = inner._predict
    inner._predict = lambda *given: asked.append(given[1]) or predict(*given)
    seen = history(agent_pos=np.array([[[0.0, 0.0], [40.0, 19.0]]]))

    chunks = [policy.predict(seen), policy.predict(seen | {"image": ~seen["image"]})]

    expected = resize_points(seen["agent_pos"][:, -1:], seen["image"].shape[2:4], (32, 32))
    np.testing.assert_allclose(asked[0], expected, atol=1e-4)
    assert not np.array_equal(*chunks)


def test_a_predictor_inside_a_policy_is_trusted_no_more_than_the_policy(demo, predictor, tmp_path):
    folder = fit(demo, tmp_path, *guided(predictor))
    config = json.loads((folder / "predictor/config.json").read_text())
    config["network"]["head"]["_target_"] = "torch.nn.Identity"
    (folder / "predictor/config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="allow_targets"):
        load_policy(folder)


def test_fine_tuning_keeps_frozen_parts_and_lists_the_rest(demo, tmp_path, capsys):
    first = fit(demo, tmp_path / "first", *RESNET, "inputs=[image]", "policy.tracks=none")
    words = (*RESNET, f"policy.init={first}", "policy.freeze=[encoder.*.backbone]", "seed=1")
    words += ("policy.tracks=auxiliary",)
    second = fit(demo, tmp_path, *words, "data.val_batches=1", "trainer.val_check_interval=1")

    before, after = (load_file(folder / "model.safetensors") for folder in (first, second))
    kept = {key for key in before if torch.equal(before[key], after[key])}
    assert kept == {key for key in before if "backbone" in key} and "running_mean" in str(kept)
    torch.testing.assert_close(
        *(w["head.velocity.weight"] for w in (before, after)), atol=2e-3, rtol=0
    )
    printed = capsys.readouterr().out
    assert "Loaded: encoder.image, trunk (in part), head\n" in printed
    assert "Initialised: track_head.image, trunk.0\n" in printed


def test_a_predictor_is_fine_tuned_on_another_camera(demo, predictor, tmp_path, capsys):
    fit(demo, tmp_path, "policy=track_predictor", f"policy.init={predictor}")
    assert "Loaded: encoder, trunk, head\nInitialised: nothing" in capsys.readouterr().out


def test_episodes_without_actions_are_left_out_when_they_teach_nothing(demo):
    settings = DataSettings(split=SplitRule(action_episodes=1))
    data = TrainingData([WeightedStore(EpisodeStore(demo))], settings)
    assert Batches(data.spec, data.train, [1], 16, seed=0)[0].action_mask.any(dim=(1, 2)).all()


def test_episodes_that_lend_only_video_fill_half_of_a_batch_and_hide_their_state(demo):
    settings = DataSettings(split=SplitRule(val_ratio=0, action_episodes=1))
    data = TrainingData(
        [WeightedStore(EpisodeStore(demo), tracks=FutureTracks(name="klt"))], settings
    )
    [acting] = (e for e in EpisodeStore(demo) if e.id not in data.splits[0].action_free)

    batch = Batches(data.spec, data.train, [1], 2 * len(acting), seed=0)[0]

    state, told = batch.obs["agent_pos"][:, -1], batch.action_mask.any(dim=(1, 2))
    assert told.float().mean() == 0.5 and np.array_equal(batch.present["agent_pos"], told)
    assert sorted(state[told].tolist()) == sorted(acting.array("agent_pos").tolist())
    assert not state[~told].any() and batch.tracks["image"].visible[~told].any()
    fitted = data.spec.embodiments[0].statistics["agent_pos"]["mean"]
    np.testing.assert_allclose(fitted, state[told].mean(axis=0), rtol=1e-5)


def test_the_temperature_can_change_after_training(demo, tmp_path):
    spreads = []
    for temperature in (1, 0):
        policy = load_policy(fit(demo, tmp_path, f"policy.head.temperature={temperature}"))
        spreads.append(np.ptp([policy.predict(history(), seed=k) for k in range(2)], axis=0).max())
    assert spreads[0] > spreads[1] == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("policy.tracks=guided", "go together"),
        ("policy.tracks=guided policy.predictor={predictor} policy.guide_grid=0", "nothing to ask"),
        ("policy=diffusion policy.head.sampler=euler", "ddim, ddpm"),
        ("policy=track_predictor encoder=none", "Add encoder=cnn"),
        ("encoder=resnet18 policy.encoder.group_norm=true", "depend on their batch normalization"),
        ("encoder=vit policy.encoder.name=vat", "timm has no model"),
        ("policy.tokens=[agent_pos]", "listed in data.image_points"),
        ("policy.detect=[truth] data.image_points.truth.camera=side", "No episode has 'truth'"),
        (
            "policy.freeze=[neck] policy.tracks=auxiliary",
            "The parts are encoder.image, track_head.image, trunk, head",
        ),
        ("policy.freeze=trunk", "give a list"),
        ("policy.init={predictor}", "must be a policy for a policy"),
        ("policy.language={predictor}", "Cannot load the text encoder"),
    ],
)
def test_a_mistake_is_explained(demo, predictor, tmp_path, capsys, words, message):
    fit(demo, tmp_path, *words.format(predictor=predictor).split(), code=2)
    assert message in capsys.readouterr().err


@pytest.mark.gpu
@pytest.mark.parametrize("head", ["diffusion", "bc"])
def test_all_parts_train_and_act_on_a_gpu(demo, bert, predictor, tmp_path, head):
    words = (*RESNET, *TOKENS, *guided(predictor), f"policy.language={bert}", f"policy={head}")
    folder = fit(demo, tmp_path, *words, "trainer.accelerator=cuda", "trainer.devices=1")
    seen = history(truth=np.full((1, 2, 28, 2), 30.0), instruction=[RED])
    chunks = [load_policy(folder, device).predict(seen) for device in ("cpu", "cuda")]
    np.testing.assert_allclose(*chunks, atol=0.5)
