# No tracking. Training still reads a track set that the store already has.
_target_: null
