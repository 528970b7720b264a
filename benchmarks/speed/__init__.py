"""Speed beside the best that stock parts give. `python -m benchmarks.speed --help` says how to run it."""
