# A small network learns the points from their clicks. It needs no weights. See docs/points.md.
_target_: trackpolicy.points.finders.detector.DetectorFinder
steps: 800 # of training, for each camera. Beyond six points it takes more, in proportion
pixels: null # a frame with more is shrunk. By default, as far as the smallest clicked thing allows
seed: 0
