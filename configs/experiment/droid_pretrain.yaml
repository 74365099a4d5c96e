# @package _global_
# All of DROID as video to learn motion from: no episode is lost to its calibration.
defaults:
  - override /task: droid
  - override /queries: droid_reseeded
  - override /policy: track_predictor

reader:
  keep_uncalibrated: true
  min_visible: 0 # later segments pick the gripper up

tracks:
  name: ${hydra:runtime.choices.tracker}_reseeded
