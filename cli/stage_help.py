"""One screen of help for each command that takes Hydra's overrides."""

from trackpolicy.pipeline.config.compose import group_choices

_GROUPS = {
    "train": ("task", "recipe", "policy", "encoder", "network", "tracker", "augment", "logger"),
    "preprocess": ("task", "tracker", "queries"),
    "eval": (),
}
_TEXTS = {
    "train": """usage: trackpolicy train [PATH] [KEY=VALUE ...]

Prepare what the store lacks, train, export and evaluate. The same command again resumes.

examples:
  trackpolicy train task=demo
  trackpolicy train PATH recipe=arm run_dir=runs/arm
  trackpolicy train PATH recipe=points points=points.json
  trackpolicy train PATH seed=0,1,2 --multirun

common keys:
  source, store, run_dir   the demonstrations, their prepared copy, and the run's folder
  inputs=[A,B]             what the policy reads
  trainer.max_steps, data.batch_size, optimizer.lr, data.image_size, eval.episodes, seed""",
    "preprocess": """usage: trackpolicy preprocess [PATH] [KEY=VALUE ...]

Ingest a source into a store, and add point tracks. The same command again resumes.

examples:
  trackpolicy preprocess PATH dry_run=true
  trackpolicy preprocess PATH store=stores/mine tracker=none

common keys:
  source, store            the demonstrations, and their prepared copy
  mapping.cameras=[A,B], mapping.size=[H,W], mapping.episodes.first, ingest.codec, shard=I/N""",
    "eval": """usage: trackpolicy eval RUN [KEY=VALUE ...]

Score a run's policy in its environment, or against held-out actions. It replaces RUN/eval.json.

examples:
  trackpolicy eval runs/arm checkpoint=best
  trackpolicy eval runs/arm store=stores/other policy.n_action_steps=1

common keys:
  checkpoint, store, eval.episodes, eval.first_seed, task.env.KEY, policy.limits.enabled""",
}


def help_text(verb: str) -> str:
    groups = [f"  {group + '=':<10}{' '.join(group_choices()[group])}" for group in _GROUPS[verb]]
    rest = "`--cfg job` prints every key with its default, and docs/configuration.md explains them."
    return "\n".join([_TEXTS[verb], *(["", "groups:", *groups] if groups else []), "", rest])
