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
