# The paper's Figure 2: one setting at a time around its choice of c = 1, epsilon = 0.05 and K = 256.
extends: paper
study:
  sources: asvp-nonverbal
  targets: asvp-verbal
variants:
  paper: {}
  curvature 0.1: {model.curvature: 0.1}
  curvature 0.5: {model.curvature: 0.5}
  curvature 2: {model.curvature: 2}
  curvature 5: {model.curvature: 5}
  epsilon 0.01: {adapt.epsilon: 0.01}
  epsilon 0.02: {adapt.epsilon: 0.02}
  epsilon 0.1: {adapt.epsilon: 0.1}
  epsilon 0.2: {adapt.epsilon: 0.2}
  codebook 64: {model.codebook_size: 64}
  codebook 128: {model.codebook_size: 128}
  codebook 512: {model.codebook_size: 512}
  codebook 1024: {model.codebook_size: 1024}
