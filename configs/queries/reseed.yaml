# The default points, chosen afresh as the episode goes on. For long episodes and moving cameras.
defaults:
  - default@strategy
  - _self_

_target_: trackpolicy.preprocess.queries.Reseed
_convert_: all
every: 16 # frames
length: null # frames for which points are followed; by default twice `every`
