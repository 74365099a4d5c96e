"""recipe=points, from one demonstration."""

import json
import shutil

import cv2
import numpy as np
import onnxruntime
import pytest

from support.runs import same_weights
from support.spots import COLOURS, handling, tabletop
from support.stores import ingest
from trackpolicy.pipeline import InputError, configure, evaluate, train
from trackpolicy.pipeline.run_record import read_checkpoint
from trackpolicy.policy import load_policy
from trackpolicy.policy.deploy.onnx import write_onnx
from trackpolicy.policy.remote import ControlLoop

EPISODE, PLACES = handling(0, length=46)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Trains with further overrides, in a folder of that name."""
    folder = tmp_path_factory.mktemp("warping")
    points = dict(zip(COLOURS, PLACES.tolist(), strict=True))
    clicks = {"frames": [{"episode": 0, "step": 0, "camera": "top", "points": points}]}
    (folder / "points.json").write_text(json.dumps(clicks))
    base = ["recipe=points", "logger=csv", "trainer.accelerator=cpu", "preprocess.previews=0"]
    base += [f"store={ingest([EPISODE], folder / 'store').path}", f"points={folder}/points.json"]
    base += ["finder.steps=120", "inputs=[top,state]"]
    return lambda name, *words: train(configure(*base, f"run_dir={folder / name}", *words))


@pytest.fixture(scope="module")
def replay(run):
    return run("replay")


@pytest.fixture(scope="module")
def network(run):
    return run("network", "trainer.max_steps=900", "data.batch_size=128", "policy.width=96")


def nearest(policy, cup, bowl, moved_to=None, shift=0):
    """How near to the bowl an ideal hand brings the cup, which sticks to it from 4 pixels."""
    policy.reset()
    hand, is_held, distances = np.float32([64, 16]), False, []
    for step in range(70):
        cup = hand if is_held else moved_to if moved_to is not None and step >= 8 else cup
        frame = np.roll(tabletop(hand, cup, bowl), shift, axis=1)
        hand = policy.act({"top": frame[None], "state": hand[None]})[0]
        is_held |= np.hypot(*(hand - cup)) < 4
        distances.append(np.hypot(*np.subtract(cup, bowl)))
    return min(distances)


@pytest.mark.parametrize(
    "change",
    [{}, {"cup": (30, 62)}, {"bowl": (72, 100)}, {"moved_to": np.array([36, 61])}, {"shift": 8}],
)
@pytest.mark.parametrize("kind", ["replay", "network"])
def test_one_demonstration_serves_wherever_the_objects_and_the_camera_are(request, kind, change):
    policy = load_policy(request.getfixturevalue(kind).policy_path)

    assert nearest(policy, **dict(zip(COLOURS, PLACES, strict=True)) | change) < 5
    assert policy.progress[0] > 0.75


def test_the_run_draws_its_warps_and_limits_the_hand_to_the_workspace(run, replay, caplog):
    caplog.set_level("INFO", "trackpolicy")

    limited = run("box", "data.synthesis.workspace=[[20,5],[110,100]]")

    assert "the object is cup; the goal is bowl" in caplog.text
    assert cv2.imread(replay.run_dir / "warps.png").shape == (448, 896, 3)
    limits = load_policy(limited.policy_path).limits
    assert [*limits.low, *limits.high] == pytest.approx([20, 5, 110, 100])
    with pytest.raises(InputError, match="take in the demonstrations, which span"):
        run("small", "data.synthesis.workspace=[[50,5],[110,100]]")


def test_a_resumed_run_warps_as_an_unbroken_one_does(run):
    whole, broken = run("six", "trainer.max_steps=6"), run("three", "trainer.max_steps=3")
    shutil.rmtree(broken.policy_path)

    run("three", "trainer.max_steps=6")

    assert same_weights(whole.run_dir, broken.run_dir)
    assert np.array_equal(*(load_policy(each.policy_path).limits.low for each in (whole, broken)))


def test_a_run_that_cannot_warp_says_why_and_what_it_does(run, caplog):
    result = run("blind", "trainer.max_steps=1", "inputs=[top]")

    assert "since no input holds the hand's position as x, y and z. They are blended" in caplog.text
    assert load_policy(result.policy_path).progress is None


def test_a_damaged_store_is_no_reason_to_blend(run, replay, monkeypatch):
    def damaged(*_):
        raise InputError("A frame is damaged.")

    monkeypatch.setattr("trackpolicy.points.geometry.scene.track_moves", damaged)

    with pytest.raises(InputError, match="A frame is damaged"):
        run("damaged")


def test_an_episode_that_has_ended_keeps_its_points_while_the_others_go_on(replay):
    policy, hand = load_policy(replay.policy_path), np.float32([64, 16])

    for cup in (PLACES[0], (36, 61)):
        policy.act({"top": np.stack([tabletop(hand, cup, PLACES[1])] * 2), "state": [hand, hand]})
        policy.live_points.ended.add(0)

    assert policy.points["top"]["cup"].xy == pytest.approx(np.array([PLACES[0], (36, 61)]), abs=1)


def test_replay_gives_each_point_a_position_in_the_robots_frame(replay):
    policy, hand = load_policy(replay.policy_path), np.float32([64, 16])

    policy.act({"top": tabletop(hand, (30, 62), (72, 100))[None], "state": hand[None]})

    cup, bowl = policy.positions["top"].values()
    assert [*cup[0], *bowl[0]] == pytest.approx([30, 62, 72, 100], abs=2)


def test_a_setting_of_a_network_asks_for_one_which_then_stays(run, caplog):
    caplog.set_level("INFO", "trackpolicy")

    def has_weights(result):
        return bool([*load_policy(result.policy_path).network.parameters()])

    assert not has_weights(run("changed")) and not has_weights(run("changed"))
    assert has_weights(run("changed", "trainer.max_steps=2"))
    assert "A network is trained, since trainer.max_steps is set" in caplog.text
    assert (
        read_checkpoint(run("changed", "trainer.max_steps=3").run_dir / "last.ckpt")["global_step"]
        == 3
    )
    with pytest.raises(InputError, match="is a trained network"):
        run("changed", "policy.replay=true")
    with pytest.raises(InputError, match=r"cannot use optimizer\.lr"):
        run("both", "policy.replay=true", "optimizer.lr=0.1")


def test_a_replay_is_exported_again_from_its_checkpoint(replay):
    words = f"run_dir={replay.run_dir}", "task=custom", "policy.n_action_steps=1"

    with pytest.raises(InputError, match="neither an environment nor held-out"):
        evaluate(configure(*words))

    policy = load_policy(replay.run_dir / "evaluated_policy")
    assert policy.n_action_steps == 1 and nearest(policy, *PLACES) < 5


def test_the_onnx_graph_replays_as_act_does_even_if_the_cup_is_moved(replay, tmp_path):
    policy, hand = load_policy(replay.policy_path), np.float32([64, 16])
    write_onnx(policy, tmp_path / "replay.onnx", act=True)
    session = onnxruntime.InferenceSession(tmp_path / "replay.onnx")
    schedule, memory = (np.zeros(each.shape, np.float32) for each in session.get_inputs()[-2:])

    for plan in range(8):
        seen = {
            "top": tabletop(hand, (36, 61) if plan > 2 else PLACES[0], PLACES[1]),
            "state": hand,
        }
        fed = {key: value[None, None] for key, value in seen.items()}
        fed |= {"schedule": schedule, "memory": memory}
        chunk, schedule, _, memory = session.run(None, fed)
        acted = [policy.act({key: value[None] for key, value in seen.items()}) for _ in range(2)]

        assert chunk[0] == pytest.approx(np.vstack(acted), abs=0.1)
        hand = acted[-1][0]


@pytest.mark.parametrize("has_landmarks", [True, False])
def test_a_bumped_camera_is_noticed_by_the_background_or_by_the_hand(replay, has_landmarks):
    policy, hand = load_policy(replay.policy_path), np.float32([64, 16])
    frame = tabletop(hand, *PLACES)
    if not has_landmarks:
        frame[:, :48] = frame[:, 80:][:30] = frame[118:] = frame[:, 112:] = frame[30, 20]
        cv2.circle(frame, (46, 53), 4, COLOURS["cup"], -1)

    policy.act({"top": np.roll(frame, (3, -6), axis=(0, 1))[None], "state": hand[None]})

    assert policy.points["top"]["bowl"].xy[0] == pytest.approx(np.add(PLACES[1], (-6, 3)), abs=1)
    assert policy.positions["top"]["bowl"][0] == pytest.approx(PLACES[1], abs=1.5)


@pytest.mark.parametrize(("obeys", "ending"), [(True, "done"), (False, "stuck")])
def test_the_loop_ends_when_the_task_is_done_or_stuck(replay, obeys, ending):
    policy, hands, cups = load_policy(replay.policy_path), [np.float32([64, 16])], [PLACES[0]]

    def send(action):
        hands.append(action if obeys else hands[-1])
        is_placed = np.hypot(*(cups[-1] - PLACES[1])) < 2
        cups.append(
            hands[-1] if np.hypot(*(hands[-1] - cups[-1])) < 5 and not is_placed else cups[-1]
        )

    ended = ControlLoop(policy, realtime=False).run(
        lambda: {"top": tabletop(hands[-1], cups[-1], PLACES[1]), "state": hands[-1]},
        send,
        steps=160,
        until=["done", "stuck"],
    )

    assert ended == ending and (np.hypot(*(cups[-1] - PLACES[1])) < 2) == obeys


def test_a_replay_is_judged_by_where_it_heads_in_unseen_episodes(replay, tmp_path):
    unseen, misled = handling(1, length=46)[0], handling(2, length=46)[0]
    for key in ("state", "action"):  # its hand goes elsewhere than its frames show
        misled.arrays[key] += np.float32([14, -14])
    verdicts = []

    for name, episode in (("unseen", unseen), ("misled", misled)):
        store = ingest([episode], tmp_path / name).path
        verdicts.append(evaluate(configure(f"run_dir={replay.run_dir}", f"store={store}")).metrics)

    assert (
        max(verdicts[0]["open_loop"]["waypoints"]["contact"]) < 1 and verdicts[0]["verdict"]["ok"]
    )
    assert "It plans its contact" in verdicts[1]["verdict"]["reasons"][0]


def test_a_hand_that_looks_shifted_moves_no_point_if_the_background_has_stayed(replay):
    policy, hand = load_policy(replay.policy_path), np.float32([64, 16])

    policy.act({"top": tabletop(np.add(hand, (4, 0)), *PLACES)[None], "state": hand[None]})

    assert np.array_equal(policy.live_points.registered["top"], policy.points["top"].xy)
