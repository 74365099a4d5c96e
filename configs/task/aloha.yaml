# @package _global_
# ALOHA and ACT (Zhao et al. 2023): source= is a folder of episode_N.hdf5, with frames as raw
# pixels, padded JPEG or MP4 files.
task:
  name: aloha

mapping:
  cameras: [observations/images/*]
  arrays: [action, observations/qpos, "*"] # these two must be there; the others are kept too
