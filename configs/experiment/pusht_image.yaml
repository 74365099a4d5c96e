# @package _global_
# Push-T from frames. The data set's keypoints teach a detector. See docs/results.md.
defaults:
  - override /task: pusht
  - override /tracker: none

data:
  n_obs_steps: 1
  endings: {steps: 30}
  split: {val_ratio: 0}

policy:
  n_action_steps: 6
  limits: {margin: null, step: null, blend: 0} # as in the results that it is compared with
  tracks: none
  object: keypoints
  head: {width: 256, temperature: 0.4}
  detector: {frames_per_step: 8, label_noise_px: 0.1}

trainer:
  max_steps: 14000

checkpoint:
  every_n_steps: 2000

eval:
  episodes: 500
