"""The commands that take Hydra's overrides: a stage of the pipeline, once or as a sweep."""

import sys
from collections.abc import Callable
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from trackpolicy.cli.console import EPISODES_FAILED, guarded
from trackpolicy.common.process import environment
from trackpolicy.common.ranks import current_ranks
from trackpolicy.pipeline.config import CONFIGS, complete, explained, spelled_out
from trackpolicy.pipeline.preparation import EpisodesFailed, Prepared
from trackpolicy.pipeline.stages import Run


def run_stage(stage: Callable[[DictConfig], object], verb: str, argv: list[str]) -> int:
    return guarded(lambda: _run(stage, verb, argv))


def _run(stage: Callable[[DictConfig], object], verb: str, argv: list[str]) -> int:
    codes, errors = [], []
    if is_sweep := bool({"-m", "--multirun"} & {*argv}):
        from trackpolicy.cli.compare import AfterSweep

        first = next((n for n, word in enumerate(argv) if "=" in word and word[0] != "-"), 0)
        callback = f"+hydra.callbacks.compare._target_={AfterSweep.__module__}.AfterSweep"
        argv = [*argv[:first], callback, *argv[first:]]

    def job(cfg: DictConfig) -> None:
        try:
            result = stage(complete(cfg))
            codes.append(EPISODES_FAILED if isinstance(result, Prepared) and result.failed else 0)
            if is_sweep and isinstance(result, Run) and result.metrics:
                AfterSweep.note(Path(HydraConfig.get().runtime.output_dir), result.run_dir)
        except EpisodesFailed as error:  # a sweep goes on
            if current_ranks().is_first:
                print(f"error: {error}", file=sys.stderr)
            codes.append(EPISODES_FAILED)
        except Exception as error:
            if HydraConfig.get().mode == RunMode.MULTIRUN:
                raise  # the launcher must see it, since the job may run on another machine
            errors.append(error)  # Hydra would add its own report

    words = [f"trackpolicy {verb}", *spelled_out(argv)]
    own_argv, sys.argv = sys.argv, words  # Hydra takes no argument for it
    try:
        with explained(), environment(HYDRA_FULL_ERROR="1"):  # so that errors come here
            hydra.main(f"pkg://{CONFIGS}", "config", version_base="1.3")(job)()
            if errors:
                raise errors[0]
    finally:
        sys.argv = own_argv
    return max(codes, default=0)
