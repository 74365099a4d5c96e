# The strongest corners in the first frame.
_target_: trackpolicy.preprocess.queries.Corners
_convert_: all
count: 256
region: [0, 0, 1, 1] # left, top, right and bottom, as shares of the frame
