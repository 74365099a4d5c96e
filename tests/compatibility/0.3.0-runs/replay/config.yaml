source: null
corrections: null
videos: null
store: cups
run_dir: replay
seed: 0
calibration: null
inputs: null
points: cups.json
rigid_points: false
exclude: null
dry_run: false
shard: null
task:
  name: custom
  env: null
  embedded: false
  download: null
robot:
  urdf: null
  hand: null
  units: radians
  calibration: null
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
  next_pose: null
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
  large: video
tracker:
  _target_: null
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
finder:
  _target_: trackpolicy.points.finders.detector.DetectorFinder
  steps: 120
  pixels: null
  seed: 0
tracks:
  name: null
  cameras: null
  compact: true
  seed: 0
preprocess:
  devices: null
  previews: 0
  allow_failed: false
  wandb: false
data:
  batch_size: 256
  workers: null
  n_obs_steps: 1
  horizon: 4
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
    warp: true
    workspace: null
    blend: 1.0
    route_gap: 0.5
    perturb: 0.1
    detour: 0.0
  split:
    rule: stable
    seed: 42
    val_ratio: 0.0
    max_train_episodes: null
    from_source: null
    action_episodes: null
    per_task: false
  actions:
    mode: auto
    state: null
    state_columns: null
    absolute: []
    angles: []
    quaternions: []
    rotation_vectors: []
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
  mode: mean_std
  non_negative: false
  multiplier: 1.0
  images: symmetric
  per_key: {}
network:
  _target_: trackpolicy.policy.networks.mlp.MlpNetwork
  head:
    _target_: trackpolicy.policy.heads.regression.RegressionHead
    width: 192
    depth: 1
  width: 192
  encoder: null
  subtract_background: false
  crop_cm: null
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
  n_action_steps: 2
  action_seconds: null
  ensembling: null
  limits:
    enabled: true
    margin: 0.05
    step: 1.0
    snap: true
    blend: 0.0
    observations: error
  tracks: none
  track_weight: 1.0
  replay: true
  predictor: null
  language: auto
  detect: []
  init: null
  freeze: []
  head:
    _target_: trackpolicy.policy.heads.regression.RegressionHead
    width: 192
    depth: 1
  encoder: null
  width: 192
  subtract_background: false
  crop_cm: null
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
  lr: 0.003
  weight_decay: 0.0001
  warmup_steps: 100
  ema_decay: 0.999
trainer:
  max_steps: 4500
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
  videos: 4
  open_loop: null
  allow_targets: []
command:
  format_version: 3
  overrides:
  - task=custom
  - logger=csv
  - trainer.accelerator=cpu
  - preprocess.previews=0
  - data.split.val_ratio=0
  - store='cups'
  - recipe=points
  - points='cups.json'
  - finder.steps=120
  - run_dir='replay'
  tracker: none
  sweep: null
  swept: []
