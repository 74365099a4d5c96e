# @package _global_
# The same policy, after the agent's track has given the other episodes actions.
defaults:
  - pusht_tracks_auxiliary

tracks:
  name: null

policy:
  tracks: auto
  track_weight: 1.0
  n_action_steps: 8
  head: {temperature: 0.6}

trainer:
  max_steps: 15000
