#!/usr/bin/env bash
# Checks the job's GPUs, network and shared storage, and fails if one is at fault.
#
#   sbatch --nodes=2 --gpus-per-node=4 cluster/doctor.sbatch run.dir=DIR
#
# Options given to sbatch replace those below.
#SBATCH --job-name=novadist-doctor
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
# For each node, as in train.sbatch.
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --time=00:15:00
#SBATCH --output=novadist-%j.log

exec "${NOVADIST_PYTHON:-python}" -m novadist.runtime.slurm doctor "$@"
