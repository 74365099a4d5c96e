# @package _global_
# Pixels, for a real robot. See docs/arm.md.
defaults:
  - override /policy: bc
  - override /encoder: resnet18
  - override /augment: standard
  - override /normalize: quantile
  - override /tracker: none

ingest:
  large: video

tracks:
  compact: true

data:
  batch_size: 32
  image_size: auto
  auto_size: 224
  n_obs_steps: 1 # with a second, a policy learns to carry on its own motion
  horizon_seconds: 1.0
  split: {val_ratio: 0.1}

policy:
  action_seconds: 0.4
  limits: {blend: 1.0}

optimizer:
  lr: 5.0e-4

trainer:
  max_steps: 30000
