# @package _global_
# What the pusht_tracks_* experiments share: actions for 20 episodes, video for the rest, and no
# keypoints. See docs/results.md.
defaults:
  - override /task: pusht
  - override /encoder: cnn
  - override /queries: reseed

queries:
  every: 8

tracks:
  name: klt_reseeded

data:
  batch_size: 64
  n_obs_steps: 1
  horizon: 12
  image_size: 48
  image_points:
    agent_pos: {camera: image, extent: [512, 512]}
  split: {rule: diffusion_policy, action_episodes: 20}
  tracks: {points: 16, horizon: 12}

augment:
  shift: 0.02

policy:
  limits: {margin: null, step: null, blend: 0} # as in the results that it is compared with
  detect: []
  origin: null

optimizer:
  lr: 5.0e-3

eval:
  episodes: 200
