# The paper's three settings across its four encoders, on the default recipe: 108 trials.
space:
  encoder.name: [voc2vec, wavlm, wav2vec2, mms]
  model.curvature: [0.25, 1.0, 2.0]
  adapt.epsilon: [0.02, 0.05, 0.1]
  model.codebook_size: [64, 256, 512]
