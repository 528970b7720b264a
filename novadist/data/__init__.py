"""Audio, shards and their index, batch plans and cached features."""
