# 1,000 points for each camera, all in the first frame.
_target_: trackpolicy.preprocess.queries.PerCamera
_convert_: all

# An exterior camera: the gripper and its surroundings, topped up with uniform points.
default:
  _target_: trackpolicy.preprocess.queries.Combine
  total: 1000
  parts:
    gripper:
      _target_: trackpolicy.preprocess.queries.Keypoints
      name: gripper
      optional: true # without calibration, all points are uniform
    around:
      _target_: trackpolicy.preprocess.queries.Around
      keypoints: ${..gripper}
      count: 50
      sigma: 15
    along:
      _target_: trackpolicy.preprocess.queries.Along
      keypoints: ${..gripper}
      count: 10

cameras:
  "*wrist*":
    _target_: trackpolicy.preprocess.queries.Combine
    parts:
      uniform:
        _target_: trackpolicy.preprocess.queries.Uniform
        count: 300
      bottom: # where the fingers usually are
        _target_: trackpolicy.preprocess.queries.Uniform
        count: 700
        region: [0, 0.6, 1, 1]
        group: bottom
