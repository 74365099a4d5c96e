# klt, which hides a point whose look changes unless its way can be retraced exactly.
_target_: trackpolicy.preprocess.trackers.hybrid.HybridTracker
window: 21 # pixels across the patch around a point
max_error: 0.1 # pixels by which the forward-backward check may miss
