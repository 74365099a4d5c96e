# @package _global_
# Push-T on a real arm, as Diffusion Policy (Chi et al. 2023) records it: source= is the folder with
# replay_buffer.zarr and videos/. The task is planar, so poses keep x and y, in metres.
task:
  name: real_pusht

mapping:
  cameras: [camera_1, camera_3]
  size: [240, 320]
  fit: cover
  arrays:
    robot_eef_pose: {columns: [0, 1], names: [x, y]}
    action: {columns: [0, 1], names: [x, y]}
