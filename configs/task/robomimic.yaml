# @package _global_
# robomimic (Mandlekar et al. 2021) and data in its layout: source= is a file or a folder of them.
task:
  name: robomimic

reader:
  ignore: [next_obs, states] # the observations again, one step later, and the simulator's state

ingest:
  codec: lossless # rendered frames, which a rollout sees without JPEG's artefacts
