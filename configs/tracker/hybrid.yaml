# klt, and a test that keeps background points in place. It needs no weights.
_target_: trackpolicy.preprocess.trackers.hybrid.HybridTracker
window: 21 # pixels across the patch around a point
max_error: 1.0 # pixels by which the forward-backward check may miss
