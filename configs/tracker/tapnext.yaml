# TAPNext++, which is causal and licensed Apache-2.0. It is for GPUs. See docs/tracking.md.
_target_: trackpolicy.preprocess.trackers.tapnext.TapNext
checkpoint: null # tapnextpp_ckpt.pt
device: null # cuda:LOCAL_RANK where there is a GPU, else cpu
resolution: 256 # the side of the square that frames are squashed to; 512 for tapnextpp_512.ckpt
precision: fp32 # or fp16, as its authors run it on a GPU
