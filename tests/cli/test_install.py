"""The package as users get it: built, installed and run away from the checkout."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.commands import ROOT, TINY, run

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
        ("slurm", "hydra_plugins", "hydra/launcher=submitit_slurm --multirun"),
    ],
)
def test_training_without_an_extra_names_its_install_command(extra, module, words, tmp_path):
    program = f"""
import sys, torchmetrics  # it would trip over a package that is installed but hidden
sys.modules[{module!r}] = None
from trackpolicy.cli import main
sys.exit(main(sys.argv[1:]))
"""
    command = [sys.executable, "-c", program, "train"]
    short = ["reader.episodes=3", "tracker=none", "trainer.max_steps=1", "logger=csv"]
    assert f"pip install '.[{extra}]'" in run([*command, *short, *words.split()], 2, cwd=tmp_path)
