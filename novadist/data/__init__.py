"""Reading prepared datasets: shards, the index, the sampler and the feature cache."""
