# The paper's test at 10 dB SNR. That the noise is white, and on the target alone, is our assumption.
study:
  sources: asvp-nonverbal
  targets: asvp-verbal
variants:
  hyperbolic at 10 dB: {extends: paper, data.target_snr: 10}
  Euclidean at 10 dB: {extends: euclidean, data.target_snr: 10}
  no adaptation at 10 dB: {extends: source-only, data.target_snr: 10}
  hyperbolic clean: paper
  Euclidean clean: euclidean
