"""Starting workers: in this process, or with Ray Train on a private Ray, a running cluster or Slurm."""
