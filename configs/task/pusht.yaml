# @package _global_
# Push-T, from Diffusion Policy (Chi et al. 2023). Without source= it is downloaded.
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
