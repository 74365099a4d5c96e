# @package _global_
# LIBERO (Liu et al. 2023), or cosmos-policy's copy: source= is a task's file or a suite's folder.
# LIBERO's own frames are turned upright, and each is paired with the action taken on it.
task:
  name: libero

reader:
  ignore: [states] # the simulator's state, whose length differs from task to task

ingest:
  codec: lossless # rendered frames, which a rollout sees without JPEG's artefacts
