"""The NOVA-ARC network above the encoder."""
