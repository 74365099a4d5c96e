"""docs/tutorial.md, command by command, with fewer steps of training."""

import json
import re
import shlex
import signal
import sys

from support.commands import ROOT, TRACKPOLICY, finish, run, start
from trackpolicy.cli import main

PAGE = (ROOT / "docs/tutorial.md").read_text("utf-8")


def test_the_tutorial_leads_from_recordings_to_a_robot(browser, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    commands = [shlex.split(block)[1:] for block in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)]
    record, check, annotate, train, evaluate, serve, loop = commands

    run([sys.executable, ROOT / record[0], *record[1:]])
    assert main(check) == 0
    assert capsys.readouterr().out in PAGE

    server = start([*TRACKPOLICY, *annotate])
    try:
        page = browser.new_page()
        page.goto(re.search(r"http://\S+", server.stdout.readline())[0])
        page.wait_for_selector("#camera option", state="attached")
        side = page.locator("#frame").bounding_box()["width"]
        page.click("#frame", position={"x": 13.5 / 96 * side, "y": 11.5 / 96 * side})
        page.click("#save")
        page.wait_for_selector("#status:has-text('found in every episode')")
    finally:
        server.send_signal(signal.SIGINT)
        finish(server)

    assert main([*train, "trainer.max_steps=300"]) == 0
    assert "Inputs: agent_pos, points of image" in capsys.readouterr().out
    errors = json.loads((tmp_path / "runs/first/eval.json").read_text())["open_loop"]
    assert errors["action_error"] < errors["blanked_error"]["image"] < errors["mean_action_error"]
    assert main([*evaluate, "eval.episodes=2"]) == 0

    server = start([*TRACKPOLICY, *serve, "--port", "0"])
    try:
        url = next(line for line in server.stdout if "Serving on" in line).split()[-1]
        assert "Stopped" in run([sys.executable, ROOT / loop[0], url])
    finally:
        server.send_signal(signal.SIGINT)
        finish(server)
