#!/usr/bin/env bash
# Runs a sweep, with as many trials side by side as the job's nodes hold.
#
#   sbatch --nodes=4 --gpus-per-node=4 cluster/tune.sbatch data.source=DIR data.target=DIR run.dir=DIR
#
# Options given to sbatch replace those below. Leave --gpus-per-node out to sweep on CPUs.
#SBATCH --job-name=novadist-tune
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
# For each node. These feed eight GPUs, at 4 cores and 16 GB each.
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --time=12:00:00
#SBATCH --output=novadist-%j.log
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300
#SBATCH --requeue

exec "${NOVADIST_PYTHON:-python}" -m novadist.runtime.slurm tune "$@"
