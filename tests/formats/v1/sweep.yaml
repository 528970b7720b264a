encoder.pool_frames: 2
model: {width: 4, bottleneck: 3, codebook_size: 4}
train: {epochs: 4, batch_size: 4, precision: fp32}
cluster: {launcher: inprocess, device: cpu}
sweep: {rungs: 1, reduction: 4}
space:
  model.curvature: [0.1, 5]
  train.learning_rate: [1e-6, 3e-3, 3e-2]
