# The paper's ablations, made to the default recipe. Every run keeps its trained model, so that each change shows.
adapt.keep_better: false
study:
  sources: emogator
  targets: [emodb, ravdess]
variants:
  full model: {}
  Euclidean: {model.geometry: euclidean}
  continuous only: {model.fusion: continuous}
  tokens only: {model.fusion: tokens}
  concatenation: {model.fusion: concatenate}
  no lens: {model.lens: false}
  Euclidean transport: {adapt.flat_costs: true}
  no votes: {adapt.vote_weight: 0}
  no adaptation: {adapt.method: none}
