"""Whether a config may carry on the run that a checkpoint began."""

import inspect
from pathlib import Path
from typing import Any

from trackpolicy.common.errors import InputError
from trackpolicy.common.formats import differences, with_defaults
from trackpolicy.datasets.loading.training_data import TrainingData
from trackpolicy.pipeline.run_record import RunRecord, read_checkpoint
from trackpolicy.policy.building import module_class


def checkpoint_to_resume(
    run_dir: Path, fixed: dict[str, Any], may_replay: bool
) -> dict[str, Any] | None:
    """`fixed` has today's values of the settings that may not change within a run."""
    path = run_dir / "last.ckpt"
    if not path.exists():
        return None
    checkpoint = read_checkpoint(path)
    if not (checkpoint["global_step"] or may_replay):  # a network takes the place of a replay
        return None
    if checkpoint["global_step"] and may_replay:
        raise InputError(f"{path} is a trained network. Give policy.replay=true a new run_dir.")
    both = RunRecord.of(checkpoint).settings, fixed
    defaults = _option_defaults(fixed)
    if changes := differences(*(with_defaults(settings, defaults) for settings in both)):
        raise InputError(
            f"{path} was trained with other settings ({changes}). "
            "Restore them to resume, or give a new run_dir."
        )
    return checkpoint


def require_same_episodes(run_dir: Path, data: TrainingData, has_weights: bool) -> None:
    """For a run that has ended. It would otherwise seem to have learned from today's episodes."""
    then = {(n, name) for n, s in enumerate(data.splits) for name in (*s.train, *s.val)}
    now = {(n, name) for n, s in enumerate(data.fresh_splits()) for name in (*s.train, *s.val)}
    gone = {(n, name) for n, item in enumerate(data.mix) for name in item.departed} & then
    advice = f", and add policy.init={run_dir}/policy to start from these weights" * has_weights
    for changed, how in ((gone, "have left the source"), (now - then, "are new")):
        if changed:
            raise InputError(
                f"{run_dir} has finished, but {len(changed):,} episodes {how} since it began, "
                f"such as {max(changed)[1]}. To train on today's episodes, give a new "
                f"run_dir{advice}."
            )


def _option_defaults(tree: dict[str, Any]) -> dict[str, Any]:
    """For each `_target_` in `tree`, the defaults of its constructor."""
    inner = {key: _option_defaults(one) for key, one in tree.items() if isinstance(one, dict)}
    if "_target_" not in tree:
        return inner
    options = inspect.signature(module_class(tree["_target_"])).parameters.values()
    return {each.name: each.default for each in options if each.default is not each.empty} | inner
