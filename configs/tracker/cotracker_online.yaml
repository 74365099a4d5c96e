# CoTracker3, streaming. Its code and weights are CC BY-NC 4.0: NON-COMMERCIAL USE ONLY.
# Install it with `pip install '.[cotracker]'`. See docs/cotracker.md.
_target_: trackpolicy.preprocess.trackers.cotracker.CoTrackerOnline
checkpoint: null  # a .pth file; null downloads scaled_online.pth from facebook/cotracker3
precision: auto  # the set's own, else fp32, which equals upstream. bf16 is faster, but unproven
point_batch: 2048  # points tracked jointly
support_grid: false  # track a 6 x 6 grid alongside, for context
resolution: [384, 512]  # frames are stretched to this, the size the weights were trained at
iterations: 6
device: null  # cuda:LOCAL_RANK where there is a GPU, else cpu
fused: false  # correlate in Triton's kernel, which needs a CUDA device and a C compiler
compile: false  # torch.compile on the encoder and the transformer, about a minute at the start
