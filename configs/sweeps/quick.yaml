# The same three settings on the default encoder: 12 trials.
space:
  model.curvature: [0.25, 1.0]
  adapt.epsilon: [0.02, 0.05, 0.1]
  model.codebook_size: [16, 64]
