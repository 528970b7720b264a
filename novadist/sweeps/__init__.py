"""Many runs as one experiment: sweeps, which choose a model, and studies, which fill a table."""
