"""Waveforms to frames, by pretrained speech encoders that run without padding."""
