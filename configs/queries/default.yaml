# Points on what moves, and a few on the background, all in the first frame.
_target_: trackpolicy.preprocess.queries.Combine
_convert_: all
parts:
  changing:
    _target_: trackpolicy.preprocess.queries.Changing
    count: 48
  grid:
    _target_: trackpolicy.preprocess.queries.Grid
    count: 16
