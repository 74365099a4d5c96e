# Every key is described in docs/configuration.md.
defaults:
  - _self_
  - tracker: klt
  - queries: default
  - augment: none
  - normalize: min_max
  - policy: flow
  - trainer: default
  - logger: wandb
  - task: demo
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

source: null # the demonstrations; only ever read
store: null # by default under outputs/stores/, named after the source and the ingest settings
run_dir: null # by default under outputs/runs/, named after the overrides
seed: 0
calibration: null # DROID's camera calibration
inputs: null # what the policy reads; by default the cameras and the robot's state
exclude: null # a list of episodes to leave out, beside the one that `trackpolicy clean` keeps
dry_run: false # describe what would be ingested, and write nothing
shard: null # I/N: do the I-th of N independent shares of the preparation, from 0

task:
  name: ???
  env: null # a Gymnasium environment for rollouts
  embedded: false # whether the reader makes its own episodes, and so takes no path
  download: null # where the source comes from if none is given

reader:
  _target_: trackpolicy.datasets.sources.open_source
  path: ${source}

mapping: # which cameras and arrays to keep, and how: see docs/your-data.md
  cameras: null
  arrays: null
  shape_meta: null
  size: null
  fit: null
  flip: null
  swap_channels: null
  stride: null
  fps: null
  instruction: null
  episodes:
    first: null
    min_length: null
    max_length: null
    include: null
    exclude: null
    splits: null
    instruction: null
    having: null
    metadata: null

ingest:
  codec: auto # or lossless, jpeg
  jpeg_quality: 90

tracks:
  name: null # by default the tracker's name
  cameras: null # by default all
  seed: 0 # of the query points; apart from `seed`, so that all runs share one track set

preprocess:
  devices: null # ranks that train.py starts; by default one for each GPU, else one
  previews: 20
  allow_failed: false # let train.py go on without the episodes that failed
  wandb: false # also log the manifest and the previews to W&B

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: outputs/sweeps/${now:%Y-%m-%d_%H-%M-%S}
