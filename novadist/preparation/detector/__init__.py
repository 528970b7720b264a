"""The making of the network that tells voices, bursts included, from music, tones and noise."""
