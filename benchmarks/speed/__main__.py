"""Measure speed and memory, each beside its peer, and rewrite those figures in the manual."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed import inputs
from benchmarks.speed.common import Options
from benchmarks.speed.pages import ROOT, publish


class Benchmark(NamedTuple):
    function: str  # "module.name" in this package: from Options to text by marker
    data: tuple[str, ...] = ()  # what it reads under --data


BENCHMARKS = {
    "loader": Benchmark("loader.measure", (inputs.PUSHT, inputs.DROID)),
    "augment": Benchmark("augment.measure"),
    "ingest": Benchmark(
        "ingest.measure", (*inputs.VIDEO_SETS, inputs.DROID, inputs.BRIDGE, inputs.VGA_VIDEO)
    ),
    "memory": Benchmark("ingest.measure_memory", (inputs.VGA_VIDEO,)),
    "cotracker": Benchmark("cotracker.measure", (inputs.DROID_VIDEO,)),
    "busy": Benchmark("feeding.tracker_busy"),
    "gpu": Benchmark("gpu.measure"),
    "ranks": Benchmark("ranks.measure", (inputs.PUSHT,)),
    "scale": Benchmark("scale.measure", (inputs.DROID, inputs.DROID_CAMERAS)),
}


def missing(names: list[str], options: Options) -> list[str]:
    """All that stands in the way, so that nothing fails minutes into a run."""
    wanted = sorted({path for name in names for path in BENCHMARKS[name].data})
    lacks = []
    if wanted and options.data is None:
        lacks.append(f"A data folder that holds {', '.join(wanted)}. Give DATA=FOLDER.")
    elif absent := [path for path in wanted if not (options.data / path).exists()]:
        lacks.append(f"In {options.data}: {', '.join(absent)}. docs/benchmarks.md describes them.")
    if "loader" in names and not (inputs.LEROBOT / "ready").exists():
        lacks.append("LeRobot's environment. Run `make setup-lerobot`, which needs Python 3.12.")
    if "loader" in names and not shutil.which("ffmpeg"):
        lacks.append("FFmpeg, through whose libraries LeRobot decodes. Install it.")
    if {"cotracker", "gpu"} & {*names} and not inputs.UPSTREAM_COTRACKER.exists():
        lacks.append("Upstream's CoTracker code. Run `make setup`.")
    if {"loader", "ranks"} & {*names} and sys.platform != "linux":
        lacks.append("Linux, for `loader` and `ranks`. Choose others with ONLY=NAME.")
    return lacks


def run(name: str, options: Options, only_prepare: bool) -> None:
    module_name, _, function = BENCHMARKS[name].function.partition(".")
    module = import_module(f"{__package__}.{module_name}")
    if hasattr(module, "build_inputs"):
        module.build_inputs(options)
    if not only_prepare:
        figures = getattr(module, function)(options)
        print(*figures.values(), sep="\n")
        publish(figures, write=not options.toy)


def run_each_apart(names: list[str], flags: list[str]) -> None:
    """In a process each, since they set threads, affinity and limits. A failure stops no other."""
    failed = []
    for name in names:
        print(f"\n== {name}", flush=True)
        start = time.perf_counter()
        if subprocess.run([sys.executable, "-m", __package__, name, *flags], cwd=ROOT).returncode:
            failed.append(name)
        print(f"== {name} took {time.perf_counter() - start:.0f} s", flush=True)
    if failed:
        sys.exit(f"error: {', '.join(failed)} failed, and their figures are unchanged.")


def main() -> None:
    parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}")
    parser.add_argument("--data", default=os.environ.get("TRACKPOLICY_TEST_DATA"))
    parser.add_argument("--prepare", action="store_true", help="only build the cached inputs")
    parser.add_argument("--toy", action="store_true", help="try tiny workloads; write no figure")
    given = parser.parse_args()
    if unknown := set(given.names) - BENCHMARKS.keys():
        parser.error(f"there is no {min(unknown)!r}. Choose from: {', '.join(BENCHMARKS)}.")
    names = given.names or [name for name in BENCHMARKS if name != "gpu"]
    data = Path(given.data).expanduser().resolve() if given.data else None

    with tempfile.TemporaryDirectory() as scratch:
        cache = Path(scratch, "cache") if given.toy else ROOT / ".cache/benchmarks"
        options = Options(data, cache, Path(scratch), given.toy)
        if lacks := missing(names, options):
            sys.exit("\n- ".join(["error: the benchmarks lack", *lacks]))
        if len(names) == 1:
            run(names[0], options, given.prepare)
        else:
            flags = [f"--{flag}" for flag in ("prepare", "toy") if getattr(given, flag)]
            run_each_apart(names, [*flags, f"--data={data or ''}"])


if __name__ == "__main__":
    main()
