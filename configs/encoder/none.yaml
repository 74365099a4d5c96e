# @package policy
# Frames are read only by a detector or a track predictor.
encoder: null
