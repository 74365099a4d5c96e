# @package _global_
# OGBench's cubes (Park et al. 2025), with demonstrations from its expert. See docs/results.md.
task:
  name: ogbench
  embedded: true
  env:
    _target_: trackpolicy.evaluation.cubes.Cubes
    cubes: 1 # or 2, which are stacked

reader:
  _target_: trackpolicy.evaluation.cubes.CubesSource
  cubes: ${task.env.cubes}
  episodes: 10
  first: 0 # the number of the first; another gives other demonstrations

inputs: [image, hand]

data:
  split: {val_ratio: 0}

eval:
  batch_size: 10
  stop_at_success: true
