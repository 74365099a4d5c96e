source: null
store: arms
run_dir: plain
seed: 0
calibration: null
inputs: null
points: null
rigid_points: false
exclude: null
dry_run: false
shard: null
task:
  name: custom
  env: null
  embedded: false
  download: null
reader:
  _target_: trackpolicy.datasets.sources.open_source
  path: null
mapping:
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
  shift_actions: null
  trim_idle: null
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
  codec: auto
  jpeg_quality: 90
  large: jpeg
tracker:
  _target_: trackpolicy.preprocess.trackers.klt.KltTracker
  window: 21
  max_error: 1.0
queries:
  _target_: trackpolicy.preprocess.queries.Combine
  _convert_: all
  parts:
    changing:
      _target_: trackpolicy.preprocess.queries.Changing
      count: 48
    grid:
      _target_: trackpolicy.preprocess.queries.Grid
      count: 16
tracks:
  name: null
  cameras: null
  compact: false
  seed: 0
preprocess:
  devices: null
  previews: 0
  allow_failed: false
  wandb: false
data:
  batch_size: 4
  workers: null
  n_obs_steps: 2
  horizon: 16
  horizon_seconds: null
  pad_before: null
  pad_after: null
  n_latency_steps: 0
  stride: 1
  fps: null
  image_size: auto
  auto_size: 128
  aliases: {}
  image_points: {}
  mix: []
  augment_on_device: null
  val_batches: 8
  endings:
    steps: 0
    repeats: 3
  synthesis:
    blend: 0.0
    perturb: 0.0
    detour: 0.0
  split:
    seed: 42
    val_ratio: 0.02
    max_train_episodes: null
    from_source: null
    action_episodes: null
    per_task: false
  actions:
    mode: absolute
    state: null
    state_columns: null
    absolute: []
    angles: []
    quaternions: []
  tracks:
    points: 16
    horizon: 8
    moving_weight: 4.0
augment:
  crop_area: 1.0
  rotation: 0.0
  shift: 0.0
  brightness: 0.0
  contrast: 0.0
  saturation: 0.0
  hue: 0.0
  jpeg_quality: null
  point_dropout: 0.0
  point_jitter: 0.0
normalize:
  mode: min_max
  non_negative: false
  multiplier: 1.0
  images: symmetric
  per_key: {}
network:
  _target_: trackpolicy.policy.networks.mlp.MlpNetwork
  head:
    _target_: trackpolicy.policy.heads.flow.FlowHead
    width: 8
    depth: 1
    steps: 10
    draws: 4
    temperature: 1.0
  width: 8
  encoder:
    _target_: trackpolicy.policy.encoders.cnn.SmallCnn
    points: 2
    channels: 4
    depth: 3
  subtract_background: false
  detector:
    _target_: trackpolicy.policy.encoders.detector.PointDetector
    channels: 32
    depth: 5
    frames_per_step: 16
    label_noise_px: 0.2
  origin: null
  tokens: []
  point_encoder:
    _target_: trackpolicy.policy.encoders.tokens.PointTokens
    width: 32
    depth: 1
    heads: 4
  guide_grid: 12
  object: null
  object_jitter: 0.12
policy:
  predicts: actions
  n_action_steps: 8
  action_seconds: null
  ensembling: null
  limits:
    enabled: false
    margin: 0.05
    step: 1.0
    snap: true
    blend: 0.5
    observations: warn
  tracks: auto
  track_weight: 1.0
  predictor: null
  language: null
  detect: []
  init: null
  freeze: []
  head:
    _target_: trackpolicy.policy.heads.flow.FlowHead
    width: 8
    depth: 1
    steps: 10
    draws: 4
    temperature: 1.0
  encoder:
    _target_: trackpolicy.policy.encoders.cnn.SmallCnn
    points: 2
    channels: 4
    depth: 3
  width: 8
  subtract_background: false
  guide_grid: 12
  tokens: []
  origin: null
  object: null
  object_jitter: 0.12
  detector:
    _target_: trackpolicy.policy.encoders.detector.PointDetector
    channels: 32
    depth: 5
    frames_per_step: 16
    label_noise_px: 0.2
  point_encoder:
    _target_: trackpolicy.policy.encoders.tokens.PointTokens
    width: 32
    depth: 1
    heads: 4
optimizer:
  lr: 0.001
  weight_decay: 0.0001
  warmup_steps: 1
  ema_decay: 0.999
trainer:
  max_steps: 3
  accelerator: cpu
  devices: auto
  precision: 32-true
  accumulate_grad_batches: 1
  gradient_clip_val: 1.0
  val_check_interval: 1000
  log_every_n_steps: 50
  compile: false
checkpoint:
  every_n_steps: 500
logger:
  kind: csv
eval:
  checkpoint: null
  episodes: 50
  first_seed: 100000
  batch_size: 50
  stop_at_success: false
  workers: 0
  suite: null
  videos: 0
  open_loop: null
  allow_targets: []
command:
  overrides:
  - task=custom
  - logger=csv
  - trainer.accelerator=cpu
  - trainer.precision=32-true
  - trainer.max_steps=3
  - data.batch_size=4
  - policy.width=8
  - policy.head.width=8
  - policy.head.depth=1
  - optimizer.warmup_steps=1
  - eval.videos=0
  - store='arms'
  - policy.encoder.channels=4
  - policy.encoder.points=2
  - preprocess.previews=0
  - run_dir='plain'
  tracker: klt
  sweep: null
  swept: []
