# The paper's main table: from non-verbal sounds to six corpora of speech.
study:
  sources: asvp-nonverbal
  targets: [asvp-verbal, mesd, aesdd, ravdess, emodb, crema-d]
  encoders: [voc2vec, wavlm, wav2vec2, mms]
variants:
  hyperbolic: paper
  Euclidean: euclidean
  no adaptation: source-only
