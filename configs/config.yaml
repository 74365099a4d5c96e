# schema.py has every key, with its type and its default. docs/keys.md describes them.
defaults:
  - trackpolicy_schema
  - _self_
  - tracker: klt
  - queries: default
  - finder: detector
  - augment: none
  - normalize: min_max
  - network: mlp
  - policy: flow
  - encoder: cnn
  - trainer: default
  - logger: wandb
  - task: demo
  - optional tuning: ${task}_${policy} # what suits one head on one task
  - recipe: null # better defaults for one kind of work, on any task
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: outputs/sweeps/${now:%Y-%m-%d_%H-%M-%S}
