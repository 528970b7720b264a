# From ASVP-ESD's speech, in place of its non-verbal sounds, to the other five corpora.
study:
  sources: asvp-verbal
  targets: [mesd, aesdd, ravdess, emodb, crema-d]
  encoders: [voc2vec, wavlm, wav2vec2, mms]
variants:
  hyperbolic: paper
  Euclidean: euclidean
  no adaptation: source-only
