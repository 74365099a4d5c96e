# No actions: from one frame, where points go over the next data.tracks.horizon steps.
predicts: tracks

head:
  _target_: trackpolicy.policy.heads.motion.MotionHead
  width: 64
  depth: 2
