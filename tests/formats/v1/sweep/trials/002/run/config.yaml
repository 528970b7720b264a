seed: 0
data:
  source:
  - dataset
  target:
  - dataset
  classes: []
  labels: []
  use_speakers: false
  supervised: false
  source_split: auto
  target_split: all
  target_snr:
  max_seconds: 8.0
  cache_dir:
  cache_limit_gb: 20.0
encoder:
  name: encoder
  freeze: true
  layers:
  - 0.25-0.6
  combine: mean
  pool_frames: 2
  level: true
  dropout:
model:
  standardise: true
  geometry: hyperbolic
  curvature: 0.1
  width: 4
  bottleneck: 3
  codebook_size: 4
  commitment: 0.25
  fusion: mobius
  lens: true
adapt:
  method: voting
  keep_better: true
  class_shares: estimate
  strictness: 0.5
  epsilon: 0.05
  iterations: 50
  flat_costs: false
  vote_weight: 12.0
  arousal_weight: 1.0
  transport_weight: 0.0
  label_weight: 1.0
  domain_weight: 0.1
train:
  epochs: 4
  max_steps:
  batch_size: 4
  accumulate: 1
  activation_checkpointing: false
  precision: fp32
  start: ridge
  start_from:
  noise: 1.5
  balance_classes: true
  restart_codes: 25
  judge_every: 0
  learning_rate: 0.003
  encoder_learning_rate: 3e-05
  warmup: 0.1
  weight_decay: 0.01
  betas:
  - 0.9
  - 0.98
  clip_norm: 1.0
  codebook_weight: 1.0
cluster:
  launcher: inprocess
  address:
  workers: 1
  cores:
  device: cpu
  restarts: 3
  wait_seconds: 60.0
  timeout_minutes: 30.0
zero:
  stage: 2
  offload: false
run:
  dir: sweep/trials/002/run
  checkpoint_minutes: 10.0
  epoch_checkpoint_seconds: 60.0
  keep_checkpoints: 2
