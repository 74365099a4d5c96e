"""The manual's commands, run page by page on tiny data and for one step."""

import functools
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from support import samples
from support.commands import ROOT, run, torchrun
from support.cotracker import quick_overrides, seeded_checkpoint, use_upstream
from support.policies import write_text_encoder
from trackpolicy.cli import main
from trackpolicy.datasets.store import EpisodeStore

LAUNCHERS = ("python train.py ", "trackpolicy ", "torchrun ")
# These need an account or a cluster. tests/tools/test_export_push.py pushes to a local mock.
NOT_RUN = ("--push", "hydra/launcher=submitit_slurm")
NOT_RUN += ("annotate", "serve", "onnx")  # endless or slow, and with tests of their own
NOT_RUN += ("robot.urdf=so101_new_calib.urdf",)  # its makers' file; see pipeline/test_joints.py
ONE_STEP = [
    *("trainer.max_steps=1", "trainer.accelerator=cpu", "data.batch_size=2", "data.val_batches=0"),
    *("logger=csv", "eval.episodes=1", "eval.videos=0", "preprocess.previews=0"),
]
# The first word that a command contains chooses its sample. Otherwise that is LeRobot's.
SAMPLE_FOR = {
    "videos=": "takes",
    **{
        name: name for name in ("droid", "real_pusht", "pusht", "libero", "bridge", "clips", "bags")
    },
    **{"fractal": "bridge", ".hdf5": "robomimic"},
}


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", "").replace("$SLURM_ARRAY_TASK_ID", "0").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.startswith(LAUNCHERS)]


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if commands(page)]
PAGES.remove(ROOT / "docs/tutorial.md")  # it has a test of its own


class Lab:
    """What the manual's placeholders stand for. Each thing is made when first asked for."""

    def __init__(self, folder):
        self.folder = folder
        self.sample = functools.cache(lambda name: samples.WRITERS[name](folder / name))
        self.trained = functools.cache(self._train)

    def _train(self, name):
        """A folder with the `store` of a sample, and a `run` on it."""
        folder = self.folder / f"{name} trained"
        words = [f"source={self.sample(name)}", f"store={folder}/store", f"run_dir={folder}/run"]
        words += [f"task={'custom' if name == 'lerobot' else name}", "tracker=klt", *ONE_STEP]
        words += [f"calibration={self.sample('calibration')}", "eval.episodes=0"]
        assert main(["train", *words]) == 0
        return folder

    def store(self, name):
        """A copy in the working folder, for the commands that change it."""
        if not (copy := Path(f"{name} store")).exists():
            shutil.copytree(self.trained(name) / "store", copy)
        return copy


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("my lab"))


def write_clicks(store):
    episodes = EpisodeStore(store)
    height, width = episodes[0].frame_size(camera := episodes[0].cameras[0])
    place = {"step": 0, "camera": camera, "points": {"cup": [width / 2, height / 4]}}
    frames = [{"episode": number, **place} for number in range(len(episodes))]
    Path("points.json").write_text(json.dumps({"frames": frames}))
    return "points.json"


def filled_in(words, lab, name):
    """Hydra's overrides, with things for the placeholders."""
    given = dict(word.partition("=")[::2] for word in words)
    things = {
        "source": lambda: lab.sample(name),
        "store": lambda: f"new {name} store" if "source" in given else lab.store(name),
        "videos": lambda: lab.sample("takes filmed"),
        "calibration": lambda: lab.sample("calibration"),
        "policy.init": lambda: f"'{lab.trained(name)}/run/policy'",
        "points": lambda: write_clicks(lab.store(name)),
        "policy.language": lambda: write_text_encoder(Path("bert")),
    }
    words = [word for word in words if word.partition("=")[0] not in things]
    words += [f"{key}={things[key]()}" for key in given if key in things]
    if name == "droid":
        words += ["tracker=klt"]
        if given.get("experiment") and "source" not in given:
            words += ["store='new droid store'"]  # the page's last command made it
    if given.get("tracker") == "cotracker":
        words += quick_overrides(seeded_checkpoint())
    if given.get("encoder") == "resnet18" or given.get("recipe") == "arm":
        words += ["policy.encoder.pretrained=false"]
    if given.get("task") in ("demo", "metaworld"):
        words += ["reader.episodes=3"]
    if given.get("recipe") == "points":
        words += ["finder=patches"]  # the default learns for half a minute
    if "data.mix" in given:
        mix = given["data.mix"].replace("DROID", f"'{lab.store('droid')}'")
        words += [f"data.mix={mix}"]
    return words + ONE_STEP


def run_shortened(words, lab):
    name = next((s for sign, s in SAMPLE_FOR.items() if sign in " ".join(words)), "lerobot")
    if words[0] == "torchrun":
        verb, arguments = "preprocess", words[words.index("trackpolicy.preprocess") + 1 :]
    else:
        verb, arguments = "train" if words[0] == "python" else words[1], words[2:]
    if verb == "eval":
        shutil.copytree(lab.trained("pusht") / "run", "DIR", dirs_exist_ok=True)
    if verb == "compare":
        return main([verb, "DIR", *arguments[1:]])  # the page has evaluated it
    if verb in ("train", "preprocess", "eval"):
        return main([verb, *filled_in(arguments, lab, name)])
    data = lab.store(name) if "store" in arguments[0].lower() else lab.sample(name)
    return main([verb, str(data), *arguments[1:]])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_of_a_page_run(page, lab, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # After its one step of training, a track predictor would be refused.
    monkeypatch.setattr("trackpolicy.pipeline.guidance._beats_standing_still", lambda *_: True)
    for part in ("hand_tracker", "inverse_model"):
        monkeypatch.setattr(f"trackpolicy.policy.labelling.{part}.STEPS", 1)
    monkeypatch.setattr("trackpolicy.pipeline.labelling._FOUND", 0)
    if page.name == "cotracker.md":
        use_upstream(monkeypatch)
    for words in commands(page):
        if not set(words) & set(NOT_RUN):
            code, printed = run_shortened(words, lab), capsys.readouterr()
            asks = "--flagged" in words  # and so it stops, without a terminal
            assert code == 0 or (asks and "terminal" in printed.err), (words, printed)


def test_the_manuals_torchrun_command_runs_on_two_ranks(lab, tmp_path):
    words = next(words for words in commands(ROOT / "docs/droid.md") if words[0] == "torchrun")
    arguments = [*words[2:4], *filled_in(words[4:], lab, "droid")]
    assert f"{len(samples.TAKES)} episodes" in run([*torchrun(2), *arguments], cwd=tmp_path)


@pytest.mark.parametrize("name", ["keypoints", "keypoints_90", "image_90"])
def test_the_other_rows_of_the_pusht_table_run(name, lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (
        run_shortened(["python", "train.py", f"experiment=pusht_{name}", "source=PATH"], lab) == 0
    )
