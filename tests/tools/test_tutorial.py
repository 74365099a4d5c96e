"""docs/tutorial.md, command by command, with fewer steps for the finder."""

import json
import re
import runpy
import shlex
import signal
import sys

import numpy as np

from support.commands import ROOT, TRACKPOLICY, finish, run, start
from trackpolicy.cli import main
from trackpolicy.demo.scene import DemoScene
from trackpolicy.policy import load_policy

PAGE = (ROOT / "docs/tutorial.md").read_text("utf-8")


def test_the_tutorial_leads_from_recordings_to_a_robot(browser, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    commands = [shlex.split(block)[1:] for block in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)]
    record, check, annotate, train, evaluate, serve, loop = commands[:7]
    correct, retrain, evaluate_again, compare = commands[7:]

    run([sys.executable, ROOT / record[0], *record[1:]])
    assert main(check) == 0
    assert capsys.readouterr().out in PAGE

    server = start([*TRACKPOLICY, *annotate])
    try:
        page = browser.new_page()
        page.goto(re.search(r"http://\S+", server.stdout.readline())[0])
        page.wait_for_function("document.querySelector('#frame img').naturalWidth")
        side = page.locator("#frame").bounding_box()["width"]
        page.click("#frame", position={"x": 13.5 / 96 * side, "y": 11.5 / 96 * side})
        page.click("#find")
        page.wait_for_selector("#found .card >> nth=9")
        page.wait_for_selector("#saved:has-text('Saved in points.json')")
    finally:
        server.send_signal(signal.SIGINT)
        finish(server)

    assert main([*train, "finder.steps=100"]) == 0
    assert "Inputs: agent_pos, points of image" in capsys.readouterr().out
    errors = json.loads((tmp_path / "runs/first/eval.json").read_text())["open_loop"]
    assert errors["action_error"] < errors["blanked_error"]["image"] < errors["mean_action_error"]
    assert max(errors["waypoints"]["contact"]) < 1
    assert main([*evaluate, "eval.episodes=2"]) == 0
    result = json.loads((tmp_path / "runs/first/eval.json").read_text())
    assert result["seeds"] == [100_000, 100_001] and len(result["videos"]) == 2

    server = start([*TRACKPOLICY, *serve, "--port", "0"])
    try:
        url = next(line for line in server.stdout if "Serving on" in line).split()[-1]
        sent, step = [], DemoScene.step
        monkeypatch.setattr(DemoScene, "step", lambda self, a: sent.append(a) or step(self, a))
        monkeypatch.setattr(sys, "argv", [loop[0], url])
        runpy.run_path(ROOT / loop[0], run_name="__main__")
    finally:
        server.send_signal(signal.SIGINT)
        finish(server)
    seen, policy = DemoScene().reset(seed=100_000)[0], load_policy("runs/first/policy")
    first = policy.act({key: seen[key][None] for key in policy.inputs})[0]
    distances = np.linalg.norm(np.array(sent) - policy.points["image"]["point 1"].xy, axis=1)
    np.testing.assert_allclose(sent[0], first, atol=1e-4)
    assert distances.min() < distances[0] / 2  # the gripper went to the block
    assert "Stopped, with success" in capsys.readouterr().out

    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(sys, "argv", correct)
    runpy.run_path(ROOT / correct[0], run_name="__main__")
    assert main([*retrain, "finder.steps=100"]) == 0
    said = capsys.readouterr().out
    assert re.search(r"steps of a person in [45] rollouts", said) and "Learning how" not in said
    assert main([*evaluate_again, "eval.episodes=2", "eval.videos=0"]) == 0
    capsys.readouterr()
    assert main(compare) == 0
    assert "corrections=rollouts" in capsys.readouterr().out
