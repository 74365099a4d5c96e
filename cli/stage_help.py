"""One screen of help for each command that takes Hydra's overrides."""

from trackpolicy.pipeline.config.compose import group_choices

_GROUPS = {
    "train": ("task", "recipe", "policy", "encoder", "network", "tracker", "augment", "logger"),
    "preprocess": ("task", "tracker", "queries"),
    "eval": (),
}
_TEXTS = {
    "train": """usage: trackpolicy train [PATH] [KEY=VALUE ...]

Copy the recordings at PATH into a store, train a policy, export it and evaluate it.
Run the same command again to resume.

examples:
  trackpolicy train task=demo
  trackpolicy train PATH recipe=arm run_dir=runs/arm
  trackpolicy train PATH recipe=points points=points.json
  trackpolicy train PATH seed=0,1,2 --multirun

common keys:
  run_dir=DIR    where the checkpoints, the policy and its evaluation go
  store=DIR      where the copy of the recordings goes
  inputs=[A,B]   the cameras and arrays that the policy reads
  trainer.max_steps, data.batch_size, optimizer.lr, data.image_size, eval.episodes, seed""",
    "preprocess": """usage: trackpolicy preprocess [PATH] [KEY=VALUE ...]

Copy the recordings at PATH into a store, and track points through their videos.
Run the same command again to resume.

examples:
  trackpolicy preprocess PATH dry_run=true
  trackpolicy preprocess PATH store=stores/mine tracker=none

common keys:
  store=DIR      where the copy of the recordings goes
  dry_run=true   describe the recordings and estimate the store's size, but write nothing
  shard=I/N      do part I of N, counted from 0, as one of N independent jobs
  mapping.cameras=[A,B], mapping.size=[H,W], mapping.episodes.first, ingest.codec""",
    "eval": """usage: trackpolicy eval RUN [KEY=VALUE ...]

Evaluate a run's policy in its simulator, or on held-out episodes if it has none.
The result goes to RUN/eval.json, and the previous one moves to RUN/evaluations/.

examples:
  trackpolicy eval runs/arm checkpoint=best
  trackpolicy eval runs/arm store=stores/other policy.n_action_steps=1

common keys:
  checkpoint=best   evaluate best, last or a checkpoint file instead of the exported policy
  store=DIR         evaluate on the episodes of another store
  eval.episodes, eval.first_seed, task.env.KEY, policy.limits.enabled""",
}


def help_text(verb: str) -> str:
    groups = [f"  {group + '=':<10}{' '.join(group_choices()[group])}" for group in _GROUPS[verb]]
    rest = "`--cfg job` prints every key with its default, and docs/keys.md explains them."
    return "\n".join([_TEXTS[verb], *(["", "groups:", *groups] if groups else []), "", rest])
