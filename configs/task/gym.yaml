# @package _global_
# Any source, evaluated in any Gymnasium environment: see docs/evaluation.md.
task:
  name: gym
  env:
    _target_: trackpolicy.evaluation.mapped.MappedEnv
    id: ??? # such as gym_pusht:gym_pusht/PushT-v0
    observations: ??? # the environment's keys by the policy's inputs: {image: pixels}
    success: is_success # the entry of `info` that reports success, or `terminated`
    max_steps: null # by default the environment's own limit
    options: null # for gymnasium.make
    instruction: null # the same in every episode, for a policy that reads language
