"""The package as users get it: built, installed and run away from the checkout."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.commands import ROOT, TINY, run, stage

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
NOT_SHIPPED = ("tests", "benchmarks", "docs", "examples", "integrations")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of the checkout's files, committed or not."""
    folder = tmp_path_factory.mktemp("clone") / "trackpolicy"
    ignored = shutil.ignore_patterns(
        ".*", "__pycache__", "*.egg-info", "build", "dist", "outputs", "runs"
    )
    shutil.copytree(ROOT, folder, ignore=ignored)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Copy"]):
        subprocess.run(["git", *command], cwd=folder, check=True)
    return folder


def test_a_wheel_built_from_a_git_url_is_whole_and_runs_the_demo(clone, tmp_path):
    run([*PIP, "wheel", "--no-deps", "--no-build-isolation", f"git+{clone.as_uri()}"], cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    files = [path.relative_to(clone) for path in clone.rglob("*") if path.is_file()]
    in_packages = [
        f for f in files if len(f.parts) > 1 and f.parts[0] not in (".git", *NOT_SHIPPED)
    ]
    assert shipped == {f"trackpolicy/{file}" for file in ["train.py", "py.typed", *in_packages]}

    site = tmp_path / "site"
    run([*PIP, "install", "--no-deps", f"--target={site}", wheel])
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(site)}}
    where = run([sys.executable, "-c", "import trackpolicy.cli as c; print(c.__file__)"], **options)
    short = ("reader.episodes=3", "trainer.max_steps=2", "eval.episodes=1", "preprocess.previews=1")
    output = run([site / "bin/trackpolicy", "train", "task=demo", *TINY, *short], **options)

    assert Path(where.strip()).is_relative_to(site)
    assert "Score" in output and list(tmp_path.glob("outputs/runs/demo*/policy/model.safetensors"))


def test_hugging_faces_datasets_wins_inside_the_checkout():
    run([sys.executable, "-c", "from datasets import load_dataset"], cwd=ROOT)


@pytest.mark.parametrize(
    ("extra", "module", "words"),
    [
        ("diffusion", "diffusers", "policy=diffusion"),
        ("timm", "timm", "encoder=resnet18"),
        ("language", "transformers", "policy.language=bert"),
    ],
)
def test_training_without_an_extra_names_its_install_command(
    extra, module, words, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    for name in {module, *(name for name in sys.modules if name.startswith(f"{module}."))}:
        monkeypatch.setitem(sys.modules, name, None)
    assert stage("train", "reader.episodes=3", "tracker=none", "logger=csv", words) == 2
    assert f"pip install '.[{extra}]'" in capsys.readouterr().err


def test_a_sweep_on_slurm_without_its_extra_names_its_install_command(tmp_path):
    program = """
import sys
sys.modules["hydra_plugins"] = None  # Hydra looks for plug-ins once in a process
from trackpolicy.cli import main
sys.exit(main(["train", "hydra/launcher=submitit_slurm", "--multirun"]))
"""
    assert "pip install '.[slurm]'" in run([sys.executable, "-c", program], 2, cwd=tmp_path)
