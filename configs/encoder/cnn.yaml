# @package policy.encoder
_target_: trackpolicy.policy.encoders.cnn.SmallCnn
points: 16
channels: 32
depth: 3
