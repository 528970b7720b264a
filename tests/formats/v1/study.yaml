encoder.pool_frames: 2
model: {width: 4, bottleneck: 3, codebook_size: 4}
train: {epochs: 4, batch_size: 4, precision: fp32}
cluster: {launcher: inprocess, device: cpu}
study: {sources: dataset, targets: copy, seeds: 0}
variants:
  plain: {}
  flat: {model.geometry: euclidean}
  fast: {train.learning_rate: 3e-2}
