# @package _global_
# Push-T from the simulator's keypoints, without frames. See docs/results.md.
defaults:
  - pusht_image

task:
  env: {image: false}

inputs: [keypoints, agent_pos]

policy:
  detect: []
