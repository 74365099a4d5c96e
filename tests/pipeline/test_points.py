import json
import shutil
import sys
from dataclasses import replace

import cv2
import numpy as np
import onnxruntime
import pytest
import torch

from support.commands import run
from support.spots import COLOURS, RING, carrying, clicked, drawn, handling, scene
from support.stores import camera, contents, ingest
from trackpolicy.datasets.loading.batches import Batches
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.video import VideoReader
from trackpolicy.pipeline import InputError, configure, prepare, train
from trackpolicy.pipeline import points as pipeline_points
from trackpolicy.pipeline.assembly import ModelConfig, assemble
from trackpolicy.pipeline.config.sections import network_config, read
from trackpolicy.policy import load_policy
from trackpolicy.policy.deploy.onnx import write_onnx
from trackpolicy.policy.features.points import PointFeatures
from trackpolicy.tools.check import check
from trackpolicy.tools.report import report

QUICK = ("recipe=points", "logger=csv", "trainer.accelerator=cpu", "preprocess.previews=1")
QUICK += ("finder=patches",)  # which learns these scenes at once
EPISODES = 8


@pytest.fixture
def store(tmp_path):
    return ingest([carrying(seed)[0] for seed in range(EPISODES)], tmp_path / "store").path


def found(store, points, *words):
    prepare(configure(*QUICK, f"store={store}", f"points={points}", *words))
    return EpisodeStore(store)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A store, and a policy that reads two points on one camera and one on the other."""
    folder = tmp_path_factory.mktemp("points")
    store = ingest([carrying(seed)[0] for seed in range(EPISODES)], folder / "store")
    x, y = carrying(0)[1][0, 1]
    file = clicked(folder / "points.json", {}, {"camera": "wrist", "points": {"rim": [x, 63 - y]}})
    words = [*QUICK, f"store={store.path}", f"points={file}", f"run_dir={folder}/run"]
    words += ["trainer.max_steps=400", "data.batch_size=64", "data.horizon=4", "seed=2"]
    words += ["data.synthesis.warp=false"]  # these actions do not move the cup as velocities would
    return EpisodeStore(store.path), train(configure(*words)), words


def acted(policy, frames, states):
    """The actions, and the points (T, 2, 2) on the top camera."""
    policy.reset()
    actions, points = [], []
    for frame, state in zip(frames, states, strict=True):
        step = {"top": frame[None], "wrist": frame[None, ::-1], "state": state[None]}
        actions.append(policy.act(step)[0])
        points.append([each.xy[0] for each in policy.points["top"].values()])
    return np.array(actions), np.array(points)


def test_clicks_are_found_in_every_frame_and_shown(store, tmp_path):
    data = found(store, clicked(tmp_path / "points.json"))

    (name,) = data.track_sets
    for seed, episode in enumerate(data):
        (points,) = episode.segments("top", name)
        assert np.abs(points.xy - carrying(seed)[1]).max() < 0.3
        assert points.groups.tolist() == ["cup", "bowl"] and points.visible.all()
        assert points.confidence.shape == (8, 2) and points.confidence.min() > 0.9
        episode.verify()
    assert len(list(store.glob("reports/**/*.mp4"))) == 1
    report(store, tmp_path / "report")
    assert '"cup"' in (tmp_path / "report/index.html").read_text().replace("\\", "")


def test_the_default_finder_learns_from_training_episodes_shows_its_work_and_exports(
    store, tmp_path, monkeypatch, caplog
):
    learned_from, learn = [], pipeline_points.learn_models
    monkeypatch.setattr(
        pipeline_points, "learn_models", lambda *a: learned_from.extend(a[2]) or learn(*a)
    )
    caplog.set_level("INFO", "trackpolicy")
    held_out = {"episode": 1, "points": dict(zip(COLOURS, carrying(1)[1][0].tolist(), strict=True))}
    file = clicked(tmp_path / "points.json", {}, held_out)
    words = [f"store={store}", f"points={file}", "finder.steps=120", "inputs=[top,state]"]
    words += ["policy.n_action_steps=1"]  # the graph is called at every step

    result = train(configure(*QUICK[:-1], *words, "trainer.max_steps=9", f"run_dir={tmp_path}/run"))

    assert result.metrics["held_out"] == ["e1", "e6"]
    assert [each.id for each in learned_from] == ["e0", "e2", "e3", "e4", "e5", "e7"]
    assert "Frames of top that show each point: cup 100%, bowl 100%" in caplog.text
    assert cv2.imread(result.run_dir / "points.png").shape == (2 * 256, 6 * 256, 3)
    policy, episode = load_policy(result.policy_path), EpisodeStore(store)[6]
    frames, states = episode.frames("top"), episode.array("state")
    _, points = acted(policy, frames, states)
    assert np.array_equal(points, episode.tracks("top").xy)
    assert np.abs(points - carrying(6)[1]).max() < 0.3

    write_onnx(policy, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    memory = np.zeros(session.get_inputs()[-1].shape, np.float32)
    frames[3] = scene(bowl=carrying(6)[1][0, 1])
    policy.reset()
    for frame, state, hidden in zip(frames, states, np.arange(8) == 3, strict=True):
        step = {"top": frame[None, None], "state": state[None, None]}
        actions, points, memory = session.run(None, step | {"memory": memory})
        expected = policy.plan(step)
        assert points[..., :2] == pytest.approx(policy.points["top"].xy, abs=1e-3)
        assert points[0, :, 3].tolist() == [not hidden, True]
        assert actions == pytest.approx(expected, abs=1e-3)


def test_a_policy_is_told_of_an_absent_object_and_acts_on_that(tmp_path, caplog):
    episodes = [carrying(seed)[0] for seed in range(EPISODES)]
    for episode, places in (carrying(seed) for seed in range(20, 24)):
        episode.cameras["top"] = camera([scene(cup=xy) for xy in places[:, 0]])
        episode.arrays["action"] = np.full((8, 2), -20, np.float32)
        episodes.append(episode)
    store = ingest(episodes, tmp_path / "store").path
    words = [*QUICK, f"store={store}", f"points={clicked(tmp_path / 'points.json')}"]
    words += ["trainer.max_steps=400", "data.batch_size=64", "data.horizon=4", "inputs=[top,state]"]

    policy = load_policy(train(configure(*words, f"run_dir={tmp_path}/run")).policy_path)

    assert "'bowl' is never seen by top in e8, e9, e10" in caplog.text
    cup, bowl = np.array([14.0, 32]), carrying(0)[1][0, 1]  # a lost point lies at its click
    with_bowl, without = (
        acted(policy, [scene(cup=cup, **rest)], [cup / 64])[0][0] for rest in ({"bowl": bowl}, {})
    )
    assert with_bowl == pytest.approx(bowl - cup, abs=3) and without == pytest.approx(-20, abs=6)
    with pytest.raises(InputError, match="Every point is lost"):
        acted(policy, [drawn([((0, 160, 0), 30 + 30j + 3 * RING)])], [cup / 64])


def test_two_ranks_find_what_one_does(store, tmp_path):
    file, other = clicked(tmp_path / "points.json"), shutil.copytree(store, tmp_path / "other")

    found(store, file)
    found(other, file, "preprocess.devices=2")

    assert contents(store) == contents(other)


def test_new_episodes_get_the_same_points_and_check_names_a_lost_one(store, tmp_path):
    file = clicked(tmp_path / "points.json")
    before = contents(found(store, file).path)
    episodes = [carrying(seed)[0] for seed in range(EPISODES + 1)]
    episodes[-1].cameras["top"] = camera([scene(bowl=(50, 20 + t)) for t in range(8)])
    ingest(episodes, store)

    assert contents(found(store, file).path)[:-1] == before
    (finding,) = [each for each in check(store) if each.kind == "lost_point"]
    assert finding.episode == "e8" and "'cup'" in finding.message


def test_auto_chooses_what_is_carried_and_where_it_is_put(tmp_path):
    store = ingest([handling(seed)[0] for seed in range(4)], tmp_path / "store").path

    for seed, episode in enumerate(found(store, "auto", "finder=detector", "finder.steps=100")):
        (xy,) = episode.tracks("top").xy[:1]
        assert xy[xy[:, 1].argsort()] == pytest.approx(handling(seed)[1], abs=2)


@pytest.mark.parametrize(("at_first", "owners"), [(6, {"left", "right"}), (4, set())])
def test_a_chosen_point_keeps_to_its_instruction_only_if_it_was_chosen_for_it(
    tmp_path, monkeypatch, at_first, owners
):
    episodes = [replace(handling(n)[0], instruction=("left", "right")[n % 2]) for n in range(6)]
    monkeypatch.setattr(pipeline_points, "require_found", lambda *_: None)  # patches lose the bowl
    cfg = configure(*QUICK, f"store={tmp_path}", "points=auto", "data.split.val_ratio=0")
    config = read(pipeline_points.PointsConfig, cfg)
    ingest(episodes[:at_first], tmp_path)
    name = pipeline_points.learn_points(config)

    ingest(episodes, tmp_path)

    assert {word for (word,) in pipeline_points.point_owners(config, name).values()} == owners


def test_auto_says_when_it_finds_nothing(tmp_path):
    store = ingest([carrying(0)[0]] * 3, tmp_path / "store").path
    with pytest.raises(InputError, match="points=auto found nothing"):
        found(store, "auto")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"camera": "tops"}, "no camera 'tops'.*top"),
        ({"episode": 8}, "no episode 8"),
        ({"episode": "e9"}, "no episode 'e9'"),
        ({"step": 8}, "the step is 8"),
        ({"points": {"cup": [64, 3]}}, "off the frame"),
        ({"points": {"cup": [1, "2"]}}, "Give .x, y."),
        ({"points": {"table": [33, 60]}}, "'table'.*found in none of e0, e2, e3"),
        ({"points": {"cup": None}}, "'cup'.*not showing, and is clicked nowhere"),
        ({"points": {f"p{n}": [1, 1] for n in range(65)}}, "65 points on 'top'. Keep at most 64"),
        ({"size": [128, 128]}, "made on a frame of size"),
        ({"frame": 1}, "exactly the keys"),
    ],
)
def test_a_wrong_points_file_is_explained(store, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        found(store, clicked(tmp_path / "points.json", change))
    assert not EpisodeStore(store).track_sets


def test_the_policy_finds_live_the_points_that_it_was_trained_on(fitted):
    store, result, _ = fitted
    policy, episode = load_policy(result.policy_path), EpisodeStore(store.path)[3]

    _, points = acted(policy, episode.frames("top"), episode.array("state"))

    assert policy.inputs == {"top": (64, 64, 3), "wrist": (64, 64, 3), "state": (2,)}
    assert np.array_equal(points, episode.tracks("top").xy)
    assert policy.points["wrist"]["rim"].visible.tolist() == [True]


def test_the_policy_heads_for_a_bowl_where_none_has_been(fitted):
    policy = load_policy(fitted[1].policy_path)
    for y in (22, 42):
        cup = np.array([14.0, 32])
        actions, _ = acted(policy, [scene(cup=cup, bowl=(51, y))], [cup / 64])
        assert actions[0] == pytest.approx([37, y - 32], abs=2)


def test_later_frames_do_not_change_the_points_now(fitted):
    policy, episode = load_policy(fitted[1].policy_path), fitted[0][2]
    frames, states = episode.frames("top"), episode.array("state")
    changed = np.concatenate([frames[:4], fitted[0][5].frames("top")[4:]])

    (actions, points), (other_actions, others) = (
        acted(policy, f, states) for f in (frames, changed)
    )

    assert np.array_equal(points[:4], others[:4]) and np.array_equal(actions[:4], other_actions[:4])
    assert others[4:] == pytest.approx(carrying(5)[1][4:], abs=0.3)


def test_a_run_does_not_resume_on_other_points(fitted, tmp_path):
    with pytest.raises(InputError, match="trained on other points"):
        train(configure(*fitted[2], f"points={clicked(tmp_path / 'points.json')}"))


def test_an_extent_gives_the_points_other_units(store, tmp_path):
    words = [*QUICK, f"store={store}", f"points={clicked(tmp_path / 'points.json')}"]
    (tmp_path / "own/experiment").mkdir(parents=True)
    (tmp_path / "own/experiment/units.yaml").write_text(
        "# @package _global_\ndata: {image_points: {points of top: {camera: top, extent: [1, 2]}}}"
    )
    words += ["task=custom", "experiment=units", "trainer.max_steps=1", "data.split.val_ratio=0"]

    result = train(configure(*words, f"run_dir={tmp_path}/run", config_dir=tmp_path / "own"))

    mean = np.mean([carrying(seed)[1] for seed in range(EPISODES)], axis=(0, 1, 2))
    statistics = json.loads((result.run_dir / "statistics.json").read_text())[0]
    assert statistics["points of top"]["mean"] == pytest.approx((mean + 0.5) / [64, 32], abs=0.005)


def training_data(*words):
    cfg = configure(*QUICK, *words, "run_dir=unused", "data.split.val_ratio=0")
    prepare(cfg)
    return assemble(read(ModelConfig, cfg, network=network_config(cfg)), None)[:2]


@pytest.mark.parametrize("encoder", ["cnn", "none"])
def test_found_points_are_augmented_as_an_array_of_the_same_points_is(tmp_path, encoder):
    episodes = [carrying(seed) for seed in range(EPISODES)]
    for episode, places in episodes:
        episode.arrays["keypoints"] = np.float32(places)
    store = ingest([episode for episode, _ in episodes], tmp_path / "store").path
    words = [f"store={store}", f"points={clicked(tmp_path / 'points.json')}", f"encoder={encoder}"]
    words += ["inputs=[top,keypoints]", "+data.image_points.keypoints.camera=top"]
    data, _ = training_data(*words, "augment.shift=0.1", "augment.rotation=20")

    moved, still = (
        Batches(data.spec, data.train, [1], 32, seed=0, training=training)[0]
        for training in (True, False)
    )

    xy = moved.obs["points of top"]
    assert (xy - moved.obs["keypoints"]).abs().max() < 0.5
    assert (xy - still.obs["points of top"]).abs().mean() > 2
    assert still.visible["points of top"].all()
    assert 0.9 < still.confidence["points of top"].min() < 1
    if encoder == "cnn":
        for row in np.flatnonzero(moved.visible["points of top"][:, 0, 0]):
            x, y = xy[row, 0, 0].round().long()
            assert moved.obs["top"][row, 0, y, x].tolist() == pytest.approx(COLOURS["cup"], abs=25)


def enlarged(seed, times, name):
    """An episode of `carrying` with one camera, and the true points in its pixels."""
    episode, places = carrying(seed)
    frames = np.array([*episode.cameras["top"].frames()]).repeat(times, 1).repeat(times, 2)
    return replace(episode, cameras={name: camera(frames)}), (places + 0.5) * times - 0.5


def test_points_are_found_in_each_store_of_a_mix_and_mean_the_same_there(tmp_path):
    store = ingest([enlarged(seed, 3, "top")[0] for seed in range(3)], tmp_path / "store").path
    other = ingest([enlarged(seed, 4, "high")[0] for seed in (20, 21)], tmp_path / "other").path
    clicks = {"points": dict(zip(COLOURS, enlarged(0, 3, "top")[1][0].tolist(), strict=True))}
    words = [f"store={store}", f"points={clicked(tmp_path / 'points.json', clicks)}"]
    words += [f"data.mix=[{{store:'{other}',aliases:{{top:high}}}}]", "inputs=[top,state]"]

    result = train(configure(*QUICK, *words, "trainer.max_steps=2", f"run_dir={tmp_path}/run"))

    episode, true = EpisodeStore(other)[0], [enlarged(20, times, "")[1] for times in (3, 4)]
    assert np.abs(episode.tracks("high").xy - true[1]).max() < 2
    policy = load_policy(result.policy_path, robot=1)
    policy.act({"top": episode.frames("high", [0]), "state": episode.array("state")[:1]})
    assert np.array_equal(policy.points["top"].xy[0], episode.tracks("high").xy[0])
    (feature,) = (each for each in policy.network.modules() if isinstance(each, PointFeatures))
    same = feature.normalizer(torch.tensor(np.float32(true)), torch.arange(2))
    assert torch.allclose(same[0], same[1], atol=1e-4)


def test_a_store_of_a_mix_that_does_not_show_the_points_is_refused(store, tmp_path):
    empty = replace(carrying(20)[0], cameras={"top": camera([scene(bowl=(9, 9))] * 8)})
    other = ingest([empty], tmp_path / "other").path
    with pytest.raises(InputError, match=f"'cup'.* none of e0 of {other}"):
        found(store, clicked(tmp_path / "points.json"), f"data.mix=[{{store:'{other}'}}]")
    assert not EpisodeStore(other).track_sets


def test_an_origin_that_would_measure_nothing_is_refused(fitted, tmp_path):
    words = [*QUICK, f"store={fitted[0].path}", f"points={clicked(tmp_path / 'points.json')}"]
    with pytest.raises(InputError, match=r"policy\.origin measures only"):
        train(configure(*words, f"run_dir={tmp_path}/run", "policy.origin=state"))


def test_rollout_videos_draw_the_points(tmp_path):
    words = [*QUICK, "task=demo", "reader.episodes=6", "trainer.max_steps=1", "eval.episodes=1"]

    result = train(configure(*words, f"store={tmp_path}/store", f"run_dir={tmp_path}/run"))

    with VideoReader(result.metrics["videos"][0]) as video:
        first = video.frames_at([0])[0].astype(int)
    assert (np.abs(first - (230, 159, 0)).max(axis=2) < 40).sum() > 5  # the first point's orange


def test_a_policy_loads_and_acts_after_mujoco_has_drawn(fitted):
    program = """
import sys, mujoco, numpy as np
mujoco.Renderer(mujoco.MjModel.from_xml_string("<mujoco/>"), 8, 8).render()
from trackpolicy.policy import load_policy
policy = load_policy(sys.argv[1])
policy.limits.observations = "ignore"
print(policy.act({k: np.zeros((1, *shape), "u1") for k, shape in policy.inputs.items()}).shape)
"""
    command = [sys.executable, "-c", program, fitted[1].policy_path]
    assert "(1, 2)" in run(command, env={"MUJOCO_GL": "osmesa"})
