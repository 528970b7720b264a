# The paper's ablations, made to the default recipe.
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
  no speakers: {data.use_speakers: false}
  no votes: {adapt.vote_weight: 0}
  no adaptation: {adapt.method: none}
