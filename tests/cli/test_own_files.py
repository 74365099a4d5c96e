"""A user's own task file, as editors save it and as people name it on the command line."""

import pytest
import yaml

from trackpolicy.cli import main

TASK = "# @package _global_\ntask:\n  name: lift\nseed: 7\n"


def shown(capsys, *words):
    assert main(["train", *map(str, words), "--cfg", "job"]) == 0
    return yaml.safe_load(capsys.readouterr().out)


@pytest.mark.parametrize("top", ["", "\ufeff", "---\n", "# My task, by @me\n\n"])
@pytest.mark.parametrize("is_first", [True, False])
def test_it_is_read_whatever_comes_before_it(tmp_path, capsys, top, is_first):
    (tmp_path / "task").mkdir()
    (tmp_path / "task/lift.yaml").write_text(top + TASK, "utf-8")
    words = ["task=lift", "--config-dir", tmp_path]

    config = shown(capsys, *(words if is_first else [*words[1:], words[0]]), "eval.episodes=3")

    assert (config["task"]["name"], config["seed"], config["eval"]["episodes"]) == ("lift", 7, 3)
