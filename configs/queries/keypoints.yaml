# Known points, a cloud around each, and uniform points for the rest.
_target_: trackpolicy.preprocess.queries.Combine
_convert_: all
total: 256
parts:
  known:
    _target_: trackpolicy.preprocess.queries.Keypoints
    name: gripper # a track set that the source gives, or with `scale` an array
    scale: null # pixels for each unit of the array
  around:
    _target_: trackpolicy.preprocess.queries.Around
    keypoints: ${..known}
    count: 16
    sigma: 4 # pixels
