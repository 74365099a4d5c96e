# @package _global_
# Push-T from frames and four clicks. The data set's keypoints are not read. See docs/results.md.
defaults:
  - pusht_image

points: # model-labelled
  frames:
    - episode: 0
      step: 0
      camera: image
      points: {left: [30.2, 72.3], right: [52.3, 70], foot: [38.7, 49], neck: [40.6, 65.5]}
rigid_points: true

data:
  image_points:
    points of image: {camera: image, extent: [512, 512]}

policy:
  detect: []
  object: points of image
