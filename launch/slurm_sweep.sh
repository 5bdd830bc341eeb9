#!/bin/bash
# Submits a sweep as a Slurm job array: one job for each run, each requeueing until it is finished.
#
#   launch/slurm_sweep.sh TABLE --workdir ROOT [SWEEP OPTIONS] [-- SBATCH OPTIONS]
set -euo pipefail

sweep=(sweep)
while (($#)) && [[ $1 != -- ]]; do
    sweep+=("$1")
    shift
done

count=$(cmlreid "${sweep[@]}" --count)
exec sbatch --array="0-$((count - 1))" "${@:2}" "$(dirname "$0")/slurm.sbatch" "${sweep[@]}"
