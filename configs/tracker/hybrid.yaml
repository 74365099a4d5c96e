# Dense optical flow on the CPU, which keeps the background still. It needs no weights.
_target_: trackpolicy.preprocess.trackers.hybrid.HybridTracker
max_error: 1.0 # pixels by which the forward-backward check may miss
