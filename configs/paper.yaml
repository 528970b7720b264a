# NOVA-ARC as Girish, Akhtar and Singh (2026) specify it. docs/method.md says how the gaps in the paper are filled.
data:
  source_split: all
encoder:
  name: voc2vec
  freeze: false
  layers: [1.0]
  combine: mean
  pool_frames: 1
  level: false
  normalise: false
model:
  standardise: false
  geometry: hyperbolic
  curvature: 1.0
  width: 256
  bottleneck: 128
  codebook_size: 256
  commitment: 0.25
  fusion: mobius
  lens: true
adapt:
  keep_better: false
  method: nova
  class_shares: source
  strictness: 1
  flat_costs: false
  epsilon: 0.05
  iterations: 50
  transport_weight: 1.0
  label_weight: 1.0
train:
  epochs: 30
  batch_size: 16
  start: random
  noise: 0
  balance_classes: false
  restart_codes: 0
  learning_rate: 1e-4
  encoder_learning_rate: 3e-5
  warmup: 0.1
  weight_decay: 0.01
  betas: [0.9, 0.98]
  clip_norm: 1.0
  codebook_weight: 1.0
