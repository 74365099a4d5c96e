"""The commands that take Hydra's overrides: a stage of the pipeline, once or as a sweep."""

import re
import sys
from collections.abc import Callable
from operator import itemgetter
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from trackpolicy.cli import sweep
from trackpolicy.cli.completion import HOOK
from trackpolicy.cli.console import EPISODES_FAILED, guarded
from trackpolicy.cli.stage_help import help_text
from trackpolicy.common.files import as_path
from trackpolicy.common.process import environment, log_to_terminal
from trackpolicy.common.ranks import current_ranks
from trackpolicy.datasets.marker import is_store
from trackpolicy.pipeline.config.compose import CONFIGS, complete, configure, explained, spelled_out
from trackpolicy.pipeline.preparation import EpisodesFailed, Prepared
from trackpolicy.pipeline.stages import Run

_WITH_VALUE = (
    *("--config-dir", "-cd", "--config-name", "-cn", "--config-path", "-cp"),
    *("--cfg", "-c", "--package", "-p", "--info", "-i", "--experimental-rerun"),
)


def run_stage(stage: Callable[[DictConfig], object], verb: str, argv: list[str]) -> int:
    if {"-h", "--help"} & {*argv}:
        print(help_text(verb))
        return 0
    if {"-sc", "--shell-completion"} & {*argv}:
        print(HOOK)  # Hydra's own would call a file that is not there
        return 0
    return guarded(lambda: _run(stage, verb, _with_named_path(verb, argv)))


def _with_named_path(verb: str, argv: list[str]) -> list[str]:
    """A first word that is only a path, as the data tools take it."""
    if not argv or argv[0].startswith("-") or re.match(r"[+~]*[\w./@]+=|~[\w.]+$", argv[0]):
        return argv
    key = "run_dir" if verb == "eval" else "store" if is_store(as_path(argv[0])) else "source"
    return [f"{key}={argv[0]}", *argv[1:]]


def _options_last(argv: list[str]) -> list[str]:
    """Hydra's parser takes overrides only in one unbroken run."""
    pairs = zip(["", *argv], argv, strict=False)
    is_option = [word.startswith("-") or before in _WITH_VALUE for before, word in pairs]
    return [word for _, word in sorted(zip(is_option, argv, strict=True), key=itemgetter(0))]


def _run(stage: Callable[[DictConfig], object], verb: str, argv: list[str]) -> int:
    """Hydra's application composes the config twice, so only its own options start it."""
    if any(word.startswith("-") or "hydra" in word for word in argv):
        return _run_application(stage, verb, argv)
    try:
        return _exit_code(stage(configure(*argv)))
    except EpisodesFailed as error:
        if current_ranks().is_first:
            print(f"error: {error}", file=sys.stderr)
        return EPISODES_FAILED


def _exit_code(result: object) -> int:
    return EPISODES_FAILED if isinstance(result, Prepared) and result.failed else 0


def _run_application(stage: Callable[[DictConfig], object], verb: str, argv: list[str]) -> int:
    codes, errors = [], []
    is_sweep = bool({"-m", "--multirun"} & {*argv})

    def job(cfg: DictConfig) -> None:
        result, message = None, None
        log_to_terminal()  # a launcher may have started a new process
        try:
            result = stage(complete(cfg))
        except EpisodesFailed as error:  # a sweep goes on
            message = str(error)
        except Exception as error:
            if HydraConfig.get().mode == RunMode.MULTIRUN:
                raise  # the launcher must see it, since the job may run on another machine
            errors.append(error)  # Hydra would add its own report
        codes.append(EPISODES_FAILED if message else _exit_code(result))
        if current_ranks().is_first and is_sweep:
            run_dir = result.run_dir if isinstance(result, Run) and result.metrics else None
            sweep.leave_note(
                Path(HydraConfig.get().runtime.output_dir), codes[-1], message, run_dir
            )
        elif current_ranks().is_first and message:
            print(f"error: {message}", file=sys.stderr)

    argv = _options_last(argv)
    words = [f"trackpolicy {verb}", *spelled_out(sweep.with_callback(argv) if is_sweep else argv)]
    own_argv, sys.argv = sys.argv, words  # Hydra takes no argument for it
    try:
        with explained(), environment(HYDRA_FULL_ERROR="1"):  # so that errors come here
            hydra.main(f"pkg://{CONFIGS}", "config", version_base="1.3")(job)()
            if errors:
                raise errors[0]
    finally:
        sys.argv = own_argv
    return max([*codes, sweep.conclude() if is_sweep and current_ranks().is_first else 0])
