# An MLP that regresses a chunk of actions.
head:
  _target_: trackpolicy.policy.heads.regression.RegressionHead
  width: 128
  depth: 1
