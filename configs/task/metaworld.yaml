# @package _global_
# Meta-World (Yu et al. 2019), with demonstrations from its scripted experts. See docs/results.md.
task:
  name: metaworld
  embedded: true
  env:
    _target_: trackpolicy.evaluation.metaworld.MetaWorld
    name: assembly # any of its 50 tasks
    max_steps: 200
    nudge: 0.0 # metres by which the object is moved, at this step:
    nudge_step: 15

reader:
  _target_: trackpolicy.evaluation.metaworld.MetaWorldSource
  name: ${task.env.name}
  episodes: 10
  first: 0 # the number of the first; another gives other demonstrations
  truth: false # add exact tracks, for measuring trackers

inputs: [image, hand]

data:
  split: {val_ratio: 0}

eval:
  batch_size: 10
  stop_at_success: true
