# @package _global_
# DROID's RLDS release, with the gripper projected into the exterior camera: see docs/droid.md.
# CoTracker's code and weights are CC BY-NC, for non-commercial use. tracker=klt has no such limit.
defaults:
  - override /tracker: cotracker
  - override /queries: droid

task:
  name: droid

reader:
  _target_: trackpolicy.preprocess.droid.DroidSource
  calibration: ${calibration}
  cameras: ${mapping.cameras}
  outcome: null # success or failure; by default both
  keep_ranges: null # keep_ranges_1_0_1.json: keep only its episodes, and their steps that move
  instructions: null # droid_language_annotations.json, whose texts replace the release's
  min_frames: 10
  max_frames: null
  min_visible: 2 # gripper points that frame 0 must show
  start_when_visible: false # drop the steps before they show, instead of the episode
  keep_uncalibrated: false # track such episodes with uniform queries
  borrow_minutes: 0 # use the nearest calibration of the same lab and day within this time
  require_refined: true # false falls back on the measured extrinsics, then on the first estimate
  max_loss: null # refuse a refinement whose final loss is not below this, such as 0.1
  intrinsics_width: null # pixels, where a file does not say; by default told from its centre
  gripper_points: # metres in the flange's frame
    - [0, 0, 0]
    - [0, 0.045, 0.161]
    - [0, -0.045, 0.161]
    - [0, 0.045, 0.13]
    - [0, -0.045, 0.13]
    - [0, 0, 0.13]
    - [0, 0, 0.065]

mapping:
  cameras: [exterior_image_1_left, wrist_image_left]
  arrays: [cartesian_position, joint_position, gripper_position, action]

data:
  actions: # these take effect with mode=delta or mode=relative
    state: cartesian_position
    absolute: [gripper]
    angles: [roll, pitch, yaw]
