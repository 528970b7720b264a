# The paper's Table 4: its model with one part at a time taken out or replaced.
study:
  sources: asvp-nonverbal
  targets: asvp-verbal
variants:
  full model: paper
  Euclidean: euclidean
  Euclidean without lens: euclidean-no-lens
  continuous only: continuous-only
  tokens only: tokens-only
  concatenation: concatenate
  no lens: no-lens
  Euclidean transport: euclidean-transport
  adversarial: adversarial
  DeepJDOT: deepjdot
  no adaptation: source-only
