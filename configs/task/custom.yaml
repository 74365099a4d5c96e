# @package _global_
# Any source: the format is detected, and every camera and array is kept as it is.
task:
  name: custom
