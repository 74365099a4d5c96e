# A small network learns the points from their clicks. It needs no weights. See docs/points.md.
_target_: trackpolicy.points.finders.detector.DetectorFinder
steps: 800 # of training, for each camera
pixels: 61440 # a frame with more is shrunk. Raise it if an object is then under 5 pixels across
seed: 0
