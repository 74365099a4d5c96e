import json

import pytest
import yaml

from trackpolicy.cli import main


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write_run(tmp_path):
    def write(name, settings, error=0.5, episodes=("e1", "e2"), steps=40, **result):
        (run := tmp_path / "runs" / name).mkdir(parents=True)
        (run / "config.yaml").write_text(yaml.safe_dump(settings))
        open_loop = {"action_error": error, "episodes": episodes, "steps": steps}
        (run / "eval.json").write_text(json.dumps({"open_loop": open_loop} | result))

    return write


def compared(capsys, *runs):
    """The paragraphs, each as its lines."""
    assert main(["compare", *(runs or ["runs"])]) == 0
    return [part.splitlines() for part in capsys.readouterr().out.split("\n\n")]


def test_runs_are_named_with_their_verdicts(write_run, capsys):
    write_run("a", {"lr": 1, "seed": 0}, 0.25, verdict={"ok": True, "reasons": []})
    write_run("b", {"lr": 1, "seed": 1}, 0.25, verdict={"ok": False, "reasons": ["It jumps."]})
    write_run("old", {"lr": 2, "seed": 0}, 0.5, episodes=("e2", "e1"))

    runs, table, notes = compared(capsys)
    assert runs == [
        "#1  lr=1",
        "    - a: ok.",
        "    - b: not ok. It jumps.",
        "#2  lr=2",
        "    - old",
    ]
    assert table == [
        "Action error on 2 held-out episodes of 40 steps: e1, e2",
        "#1  0.25 (0.25 to 0.25)  2 runs  lr=1",
        "#2  0.5                  old",
    ]
    assert "different" not in " ".join(notes)


@pytest.mark.parametrize("other", [{"episodes": ["e1", "e3"]}, {"steps": 41}])
def test_errors_on_other_episodes_are_neither_averaged_nor_put_together(write_run, capsys, other):
    write_run("a", {"seed": 0}, 0.25)
    write_run("b", {"seed": 1}, 0.75, **other)

    _, first, second, notes = compared(capsys)
    assert (first[1:], second[1:]) == (["#1  0.25  a"], ["#1  0.75  b"])
    assert "scored on different episodes" in notes[0]


def test_rollouts_from_other_seeds_stand_apart(write_run, capsys):
    write_run("a", {"lr": 1}, None, success_rate=0.5, seeds=[0, 1])
    write_run("b", {"lr": 2}, None, success_rate=1.0, seeds=[2, 3])

    _, first, second, notes = compared(capsys)
    assert first == ["Success on 2 rollouts, seeds 0 to 1", "#1  50.0%  a"]
    assert second == ["Success on 2 rollouts, seeds 2 to 3", "#2  100.0%  b"]
    assert "scored on different rollout seeds" in notes[0]


def test_it_fits_a_screen_and_tells_runs_of_one_name_apart(write_run, capsys):
    for name in "ab":
        settings = {"store": f"/{name}" * 90, "inputs": [name * 20] * 9}
        verdict = {"ok": False, "reasons": ["It loses to holding still. " * 9]}
        rollouts = {"success_rate": 1 / 3, "score": 1 / 3, "score_ci95": [1e-4 / 3, 2 / 3]}
        write_run(f"{name * 50}/run", settings, 1e-3 / 3, ["e" * 99], verdict=verdict, **rollouts)

    lines = [line for part in compared(capsys, *(f"runs/{n * 50}" for n in "ab")) for line in part]
    assert max(map(len, lines)) <= 80 and f"{'b' * 50}/run: not ok." in " ".join(lines)


def test_only_its_own_plot_is_replaced(write_run, tmp_path):
    from matplotlib.figure import Figure

    write_run("a", {})
    assert main(["compare", "runs"]) == main(["compare", "runs"]) == 0
    Figure().savefig("mine.png")
    for own in (tmp_path / "mine.png", tmp_path / "runs/a/eval.json"):
        before = own.read_bytes()
        assert main(["compare", "runs", "--out", str(own)]) == 2 and own.read_bytes() == before
