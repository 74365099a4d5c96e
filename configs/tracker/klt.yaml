# Lucas-Kanade on the CPU. It needs no weights.
_target_: trackpolicy.preprocess.trackers.klt.KltTracker
window: 11 # side of the patch around a point, in pixels
max_error: 1.0 # pixels by which tracking back may miss before a point counts as hidden
