# @package _global_
# BridgeData V2 in RLDS. Episodes fill the cameras that they lack with black, so only the main one
# is kept. The copy in Open X-Embodiment has other keys: read it with task=custom.
task:
  name: bridge

reader:
  format: rlds

mapping:
  cameras: [image_0]
  arrays:
    state:
      names: [x, y, z, roll, pitch, yaw, gripper]
    action:
      names: [dx, dy, dz, droll, dpitch, dyaw, gripper]
  fps: 5
