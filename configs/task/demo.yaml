# @package _global_
# The embedded scene: carry the red block to the pad, and leave the other one alone.
task:
  name: demo
  embedded: true
  env:
    _target_: trackpolicy.demo.scene.DemoScene

reader:
  _target_: trackpolicy.demo.source.DemoSource
  episodes: 200

data:
  batch_size: 32
  horizon: 8
  image_size: 48
  actions: {mode: relative, state: agent_pos}

policy:
  n_action_steps: 4

optimizer:
  lr: 2.0e-3

trainer:
  max_steps: 3000
  val_check_interval: 500
