# @package _global_
# A few demonstrations and a few points: add points=FILE or points=auto. See docs/points.md.
defaults:
  - override /policy: regression
  - override /encoder: none
  - override /normalize: mean_std
  - override /tracker: none

points: auto

ingest:
  large: video

tracks:
  compact: true

data:
  batch_size: 256
  n_obs_steps: 1
  horizon: 4
  synthesis: {warp: true, blend: 1.0, perturb: 0.1}

policy:
  replay: true
  n_action_steps: 2
  limits: {blend: 0} # each plan goes on from the last
  # The rest is for a network, which is trained if you set any of it or if warping is impossible.
  width: 192
  head: {width: 192}
  tracks: none
  detect: []
  origin: null

optimizer:
  lr: 3.0e-3

trainer:
  max_steps: 4500
  precision: 32-true
