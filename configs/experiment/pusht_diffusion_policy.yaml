# @package _global_
# Diffusion Policy's settings for Push-T from images (Chi et al. 2023). It needs a GPU for hours.
defaults:
  - override /task: pusht
  - override /policy: diffusion
  - override /encoder: resnet18
  - override /normalize: min_max # actions are clipped to -1..1
  - override /tracker: none

inputs: [image, agent_pos]

data:
  batch_size: 64
  n_obs_steps: 2
  horizon: 16
  pad_after: 7
  actions: {mode: absolute}
  split: {rule: diffusion_policy, max_train_episodes: 90}

augment:
  crop_area: 0.766 # 84 of 96 pixels a side

normalize:
  images: symmetric

policy:
  n_action_steps: 8
  limits: {margin: null, step: null, blend: 0} # the paper has none
  tracks: none
  detect: []
  origin: null
  encoder: {pretrained: false, group_norm: true}
  head: {width: 512, depth: 3, sampler: ddpm, steps: 100, prediction: epsilon, clip: 1.0}

optimizer:
  lr: 1.0e-4
  weight_decay: 1.0e-6
  warmup_steps: 500
  ema_decay: 0.9999

trainer:
  max_steps: 500000 # about 3,000 epochs
  gradient_clip_val: null
  precision: 32-true

checkpoint:
  every_n_steps: 5000
