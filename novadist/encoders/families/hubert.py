"""HuBERT: wav2vec 2.0's architecture, pretrained another way."""

from novadist.encoders.families.wav2vec2 import RENAMES, frame_count, frame_width, front_end, transformer

__all__ = ["RENAMES", "frame_count", "frame_width", "front_end", "transformer"]
