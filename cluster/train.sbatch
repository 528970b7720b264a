#!/usr/bin/env bash
# Trains on as many of the job's GPUs as make the run faster or, with no GPUs, with one worker on each node.
#
#   sbatch --nodes=2 --gpus-per-node=4 cluster/train.sbatch data.source=DIR data.target=DIR run.dir=DIR
#
# Options given to sbatch replace those below. Leave --gpus-per-node out to train on CPUs.
#SBATCH --job-name=novadist-train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
# For each node. These feed eight GPUs, at 4 cores and 16 GB each.
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --time=04:00:00
#SBATCH --output=novadist-%j.log
#SBATCH --open-mode=append
# Five minutes before the time limit, the run writes a checkpoint and the job goes back into the queue.
#SBATCH --signal=B:USR1@300
#SBATCH --requeue

# Load modules here, if your site needs them. With exec, Slurm's signal reaches Python and not this shell.
exec "${NOVADIST_PYTHON:-python}" -m novadist.runtime.slurm train "$@"
