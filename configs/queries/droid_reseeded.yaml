# DROID's queries, chosen afresh as the episode goes on, since wrist points soon leave the view.
defaults:
  - droid@strategy
  - _self_

_target_: trackpolicy.preprocess.queries.Reseed
_convert_: all
every: 16
length: 32
