# klt's anchors, the flow of each point's region, and a test for background. It needs no weights.
_target_: trackpolicy.preprocess.trackers.hybrid.HybridTracker
window: 21 # pixels across the patch around a point
max_error: 0.1 # pixels by which the forward-backward check may miss
