"""Scripted policies with one flaw each, where a hand must pick the block that is named."""

import json
import re
import signal
from itertools import takewhile

import numpy as np
import pytest
import torch

from support.commands import TRACKPOLICY, finish, start
from support.plain import LEARNS, episode, following, run_on
from trackpolicy.cli import main
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.evaluation.open_loop import evaluate_open_loop
from trackpolicy.evaluation.recorded import ResampledEpisode
from trackpolicy.evaluation.verdict import verdict
from trackpolicy.policy import load_policy

NAMES = ["x", "y", "z", "roll", "gripper"]
TEXTS = ["Pick the red block.", "Pick the blue block."]
START = np.array([0.3, 0.3, 0.3, 0.5, 0])


def expert(state, place):
    """The next state: go there, close the gripper and lift."""
    way = np.array([*place, 0.02]) - state[:3]
    if state[4] > 0.5:
        return state + np.array([0, 0, 0.01, 0, 0])
    if (distance := np.linalg.norm(way)) < 1e-3:
        return state + np.array([0, 0, 0, 0, 1])
    return state + np.array([*way * min(1, 0.02 / distance), -0.01, 0])


def places_in(frame):
    """Two pixels give the two blocks' places."""
    return frame[0, :2, :2] / 400


def demonstration(seed):
    frame = np.random.default_rng(seed).integers(256, size=(16, 16, 3), dtype=np.uint8)
    path = [START]
    for _ in range(36):
        path.append(expert(path[-1], places_in(frame)[seed % 2]))
    arrays = following(np.array(path)) | {"front": np.tile(frame, (36, 1, 1, 1))}
    return episode(arrays, NAMES, instruction=TEXTS[seed % 2])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    words = ["data.n_obs_steps=1", "data.horizon=2", "policy.n_action_steps=2"]
    words += ["data.actions.mode=absolute", "policy.limits.step=null", "policy.limits.margin=null"]
    return run_on(map(demonstration, range(14)), tmp_path_factory.mktemp("blocks"), *words)


def judged(run, law):
    """The figures and the reasons for a policy that does `law(state, places, named)`."""

    def sample(batch, generator):
        state, places = (
            batch.obs["state"][0, 0].numpy(),
            places_in(batch.obs["front"][0, 0].numpy()),
        )
        first = law(state, places, named := TEXTS.index(batch.instruction[0]))
        return torch.tensor(np.array([[first, law(first, places, named)]])).float()

    policy = load_policy(run.policy_path)
    policy.network.sample = sample
    recorded = [ResampledEpisode(each, {}) for each in EpisodeStore(run.run_dir.with_name("store"))]
    held = [each for each in recorded if each.episode.id in run.metrics["held_out"]]
    figures = evaluate_open_loop(
        policy, held, [e for e in recorded if e not in held], 0, run.run_dir
    )
    return figures, verdict({"episodes": 0, "open_loop": figures})["reasons"]


def right(state, places, named):
    return expert(state, places[named])


def test_the_demonstrator_is_ok_and_grasps_where_it_did(run):
    figures, reasons = judged(run, right)

    assert reasons == []
    assert [each["distance"] for each in figures["reach"]] == pytest.approx([0] * 3, abs=1e-5)
    store = EpisodeStore(run.run_dir.with_name("store"))
    places = np.array([places_in(e.frames("front")[0])[n % 2] for n, e in enumerate(store)])
    off = np.linalg.norm(places[[3, 5, 7, 9, 13]].mean(axis=0) - places[1])
    assert figures["reach"][0]["mean_grasp_distance"] == pytest.approx(off, abs=1e-3)
    assert {text: own["episodes"] for text, own in figures["by_instruction"].items()} == {
        TEXTS[0]: ["e6"],
        TEXTS[1]: ["e1", "e11"],
    }


def test_errors_stand_apart_by_kind_and_reach_shows_an_offset(run):
    def turned(state, places, named):
        return right(state, places, named) * [1, 1, 1, 0, 1] + [0, 0, 0, 0.4, 0]

    by_kind = judged(run, turned)[0]["by_kind"]
    reaches = judged(run, lambda s, p, n: expert(s, p[n] + [0.003, -0.004]))[0]["reach"]

    store = EpisodeStore(run.run_dir.with_name("store"))
    rolls = np.concatenate([store[n].array("action")[:, 3] for n in (1, 6, 11)])
    errors = {kind: (each["action_error"], each["unit"]) for kind, each in by_kind.items()}
    assert errors == {
        "position": (pytest.approx(0, abs=1e-5), "m"),
        "rotation": (pytest.approx(np.abs(rolls - 0.4).mean(), abs=1e-5), "rad"),
        "gripper": (0, ""),
    }
    assert [each["distance"] for each in reaches] == pytest.approx([0.005] * 3, abs=1e-5)


def jumpy(state, places, named):
    return right(state, places, named) - np.array([0, 0, 0, 0.1 * (0.2 < state[2] < 0.22), 0])


FLAWS = {
    "position error of .* holding the state": lambda s, p, n: s,
    "little use of its cameras": lambda s, p, n: expert(s, [0.2 + 0.2 * n, 0.3]),
    "little use of its instruction": lambda s, p, n: expert(s, p.mean(axis=0)),
    "never works the gripper": lambda s, p, n: np.array([*right(s, p, n)[:4], s[4]]),
    r"jumps by 0\.\d+ in roll, .* at most 0\.01\.": jumpy,
}


@pytest.mark.parametrize("flaw", FLAWS)
def test_each_flaw_is_named(run, flaw):
    assert re.search(flaw, " ".join(judged(run, FLAWS[flaw])[1]))


def test_a_camera_is_not_missed_where_every_demonstration_goes_to_one_place(tmp_path):
    def shown(seed):
        path = np.linspace([0, 0], [1, 2], 21) + np.random.default_rng(seed).normal(
            0, 0.002, (21, 2)
        )
        frames = np.random.default_rng(seed).integers(256, size=(20, 16, 16, 3), dtype=np.uint8)
        return episode(following(path) | {"front": frames}, instruction=TEXTS[seed % 2])

    words = [*LEARNS, "inputs=[state]", "policy.language=null"]
    assert run_on(map(shown, range(8)), tmp_path, *words).metrics["verdict"] == {
        "ok": True,
        "reasons": [],
    }


def test_rollouts_decide_where_there_are_any():
    def rolled_out(rate):
        return verdict({"episodes": 50, "success_rate": rate, "faults": [None] * 50})

    assert rolled_out(0.5) == {"ok": True, "reasons": []}
    assert rolled_out(0.48) == {"ok": False, "reasons": ["It succeeds in only 48% of 50 starts."]}


def test_eval_ends_with_the_verdict_and_serve_repeats_it(run, capsys):
    assert main(["eval", str(run.run_dir), "eval.videos=0"]) == 0
    reasons = json.loads((run.run_dir / "eval.json").read_text())["verdict"]["reasons"]
    lines = "".join(f"\n  {reason}" for reason in reasons)
    said = f"Verdict: not worth trying on a robot.{lines}\n"
    assert reasons and capsys.readouterr().out.endswith(said)

    server = start([*TRACKPOLICY, "serve", run.policy_path, "--port", "0"])
    try:
        printed = "".join(takewhile(lambda line: "Serving on" not in line, server.stdout))
    finally:
        server.send_signal(signal.SIGINT)
        finish(server)
    assert printed.startswith(said)
