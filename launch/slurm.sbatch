#!/bin/bash
# One cmlreid command on all the nodes of a Slurm job, which requeues itself until it is finished.
# Submit it from an environment that has `cmlreid` on its PATH:
#
#   sbatch --nodes=2 --gpus-per-node=4 launch/slurm.sbatch train --config paper --workdir runs/a
#
# Options given to sbatch replace these.
#SBATCH --job-name=cmlreid
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

warned=0
trap 'warned=1; kill -USR1 "${step-}" 2>/dev/null' USR1
# Slurm sends SIGTERM to the tasks itself. This script only has to outlive their save.
trap : TERM
set -u

if (($# == 0)) || ! command -v cmlreid >/dev/null; then
    echo "Usage: sbatch [OPTIONS] launch/slurm.sbatch COMMAND..., with cmlreid on the PATH." >&2
    exit 2
fi
if [[ $1 == sweep && -v SLURM_ARRAY_TASK_ID ]]; then
    set -- "$@" --job "$SLURM_ARRAY_TASK_ID"
fi

tasks=${SLURM_NTASKS:-$SLURM_JOB_NUM_NODES}
unset CMLREID_COORDINATOR
if ((tasks > 1)); then
    host=127.0.0.1
    if ((SLURM_JOB_NUM_NODES > 1)); then
        host=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
    fi
    # Jobs that share a node get different ports, below those that Linux hands out.
    export CMLREID_COORDINATOR=$host:$((20000 + SLURM_JOB_ID % 10000)) CMLREID_PROCESSES=$tasks
fi

# A node's only task uses all its GPUs; several tasks take one each.
# shellcheck disable=SC2016  # Each task expands these for itself.
task='export CMLREID_PROCESS_ID=$SLURM_PROCID
if ((SLURM_NTASKS > SLURM_JOB_NUM_NODES)); then export JAX_LOCAL_DEVICE_IDS=$SLURM_LOCALID; fi
exec cmlreid "$@"'
# Slurm 22.05 does not pass the job's CPUs on to its steps.
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}

status=75
if ((!warned)); then
    # --wait ends tasks that are still waiting for one that failed before it could join them.
    # Without --unbuffered, a progress bar reaches the log only when its stage is over.
    srun --ntasks="$tasks" --wait=60 --kill-on-bad-exit=0 --unbuffered \
        bash -c "$task" cmlreid "$@" &
    step=$!
    # A trapped signal ends `wait` early, and a second `wait` gives the same status again.
    while kill -0 "$step" 2>/dev/null; do wait "$step"; done
    wait "$step"
    status=$?
fi

# 75 is saved and unfinished. Tasks that are still starting die of the signal instead, with
# nothing to save: 138 is SIGUSR1, 143 is SIGTERM, and their peers may end in any way.
case $status in
0 | 2) exit "$status" ;;
75 | 138 | 143) ;;
*) ((warned)) || exit "$status" ;;
esac

# A cancelled job has left this state, and so has one that Slurm is requeueing itself.
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
if [[ $(squeue --noheader --jobs="$job" --format=%T) != RUNNING ]]; then
    exit 75
fi
if ((${SLURM_RESTART_COUNT:-0} >= ${CMLREID_MAX_REQUEUES:=100})); then
    echo "Not requeueing more than $CMLREID_MAX_REQUEUES times. Submit again with more --time." >&2
    exit 75
fi
echo "Unfinished: requeueing job $job." >&2
scontrol requeue "$job"
exit 75
