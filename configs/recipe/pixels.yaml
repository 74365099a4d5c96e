# @package _global_
# A few demonstrations before fixed cameras, without points. See docs/pixels.md.
defaults:
  - override /policy: regression
  - override /normalize: mean_std
  - override /tracker: none

data:
  batch_size: 32
  image_size: 64
  n_obs_steps: 1
  horizon: 8
  synthesis: {perturb: 0.1}

policy:
  n_action_steps: 4
  width: 128
  subtract_background: true
  crop_cm: 50
  limits: {snap: false} # where this head hedges, snapping would work the gripper too soon

optimizer:
  lr: 3.0e-3

trainer:
  max_steps: 3000
