# Tracks uniform points, and draws the static ones again beside those that moved.
_target_: trackpolicy.preprocess.queries.Moving
_convert_: all
candidates:
  _target_: trackpolicy.preprocess.queries.Uniform
  count: 256
min_travel: 0.03 # this and sigma are shares of the frame's shorter side
sigma: 0.03
rounds: 1 # each costs one more pass of the tracker
