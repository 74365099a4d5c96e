"""`make lint` must refuse each import that the architecture forbids, and no other."""

import itertools
import os
import re
import shutil
import sys
from pathlib import Path

from support.commands import ROOT, run

LOWEST = {"common", "migrations", "datasets", "points"}
MIDDLE = {"preprocess", "policy", "evaluation", "demo", "tools"}
MAY_IMPORT = {
    "common": set(),
    "migrations": {"common"},
    "datasets": {"common", "migrations"},
    "points": {"common", "migrations", "datasets"},
    "preprocess": LOWEST,
    "policy": LOWEST,
    "evaluation": LOWEST | {"policy"},
    "demo": LOWEST,
    "tools": LOWEST | {"preprocess"},
    "configs": LOWEST | MIDDLE,
    "pipeline": LOWEST | MIDDLE | {"configs"},
    "cli": LOWEST | MIDDLE | {"configs", "pipeline"},
}
# Within a package, from the top. Those in one string do not import each other.
LAYERS = {
    "policy": ["remote", "deploy labelling", "networks", "features", "encoders heads"],
    "datasets": ["loading", "windows", "store", "sources", "spec video"],
}


def test_exactly_the_forbidden_imports_are_reported(tmp_path):
    checkout = tmp_path / "a checkout"
    for folder in (*MAY_IMPORT, "unplaced"):
        (checkout / folder).mkdir(parents=True)
        (checkout / folder / "leaf.py").touch()
        if folder != "datasets":
            (checkout / folder / "__init__.py").touch()
    for file in ("pyproject.toml", "train.py", "cli/preprocess.py", "preprocess/__main__.py"):
        shutil.copy(ROOT / file, checkout / file)
    pairs = {*itertools.permutations(MAY_IMPORT, 2), *((folder, "train") for folder in MAY_IMPORT)}
    for folder, other in pairs:
        module = other if other == "train" else f"{other}.leaf"
        lazy_import = f"def use():\n    import trackpolicy.{module}\n"
        (checkout / folder / f"uses_{other}.py").write_text(lazy_import)
    upward = {("policy.deploy", "datasets.store"), ("policy.deploy", "datasets.sources")}
    upward |= {("points.finders", "datasets.store"), ("pipeline.typed", "pipeline.config")}
    inner = set(upward)
    for package, layers in LAYERS.items():
        depth = {f"{package}.{name}": n for n, names in enumerate(layers) for name in names.split()}
        inner |= set(itertools.permutations(depth, 2))
        upward |= {(a, b) for a, b in itertools.permutations(depth, 2) if depth[a] >= depth[b]}
    for folder, other in inner:
        for place in (checkout / name.replace(".", "/") for name in (other, folder)):
            place.mkdir(exist_ok=True)
            (place / "leaf.py").touch()
        (place / f"takes_{other.replace('.', '_')}.py").write_text(
            f"import trackpolicy.{other}.leaf"
        )
    (checkout / "pipeline/stages.py").write_text("import omegaconf")
    (checkout / "pipeline/hydrated.py").write_text("import omegaconf")
    (checkout / "pipeline/config/compose.py").touch()
    shutil.copy(ROOT / "pipeline/__init__.py", checkout / "pipeline")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    output = run(
        [ROOT / ".ci/lint-imports"], code=1, cwd=checkout, env={"PATH": path, "COLUMNS": "200"}
    )

    reported = set(re.findall(r"trackpolicy\.(\w+)\.uses_(\w+) ->", output))
    assert reported == {(a, b) for a, b in pairs if b not in MAY_IMPORT[a]}, output
    reported = set(re.findall(r"trackpolicy\.([\w.]+)\.takes_(\w+) ->", output))
    assert reported == {(a, b.replace(".", "_")) for a, b in upward}, output
    assert re.findall(r"(\w+) -> omegaconf", output) == ["hydrated"]
    assert "trackpolicy.unplaced" in output
