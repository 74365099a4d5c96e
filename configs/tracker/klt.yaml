# Lucas-Kanade on the CPU. It needs no weights.
_target_: trackpolicy.preprocess.trackers.klt.KltTracker
window: 21 # pixels across the patch around a point
max_error: 1.0 # pixels by which the forward-backward check may miss
