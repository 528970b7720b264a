"""Where training runs: the only package that imports Ray and DeepSpeed."""
