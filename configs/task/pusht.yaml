# @package _global_
# Push-T, from Diffusion Policy (Chi et al. 2023). Without source= it is downloaded.
defaults:
  - override /encoder: none
  # Relative actions have long tails, so min_max would shrink the usual ones below the noise.
  - override /normalize: mean_std

task:
  name: pusht
  env:
    _target_: trackpolicy.evaluation.pusht.PushT
  download:
    url: https://diffusion-policy.cs.columbia.edu/data/training/pusht.zip
    member: pusht/pusht_cchi_v7_replay.zarr

mapping:
  cameras:
    image: img
  arrays:
    agent_pos: {from: state, columns: [0, 1], names: [x, y]}
    keypoints: keypoint
    action: {from: action, names: [x, y]}
  fps: 10

# The data set's keypoints teach a detector. A rollout sees only the image and the agent.
inputs: [image, agent_pos]

data:
  batch_size: 256
  image_points:
    keypoints: {camera: image, extent: [512, 512]}
  actions: {mode: relative, state: agent_pos}
  tracks: {points: 8}

policy:
  detect: [keypoints]
  origin: agent_pos

optimizer:
  lr: 2.0e-3

trainer:
  max_steps: 10000

eval:
  episodes: 100
