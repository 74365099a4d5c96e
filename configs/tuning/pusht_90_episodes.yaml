# @package _global_
# What the pusht_*_90 experiments change.
data:
  endings: {steps: 0}
  split: {rule: diffusion_policy, val_ratio: 0.02, max_train_episodes: 90}

policy:
  n_action_steps: 8
  object_jitter: 0.2
  head: {temperature: 0.6}

trainer:
  max_steps: 10000
