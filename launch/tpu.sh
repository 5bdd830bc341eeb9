#!/bin/bash
# Runs one cmlreid command on every worker of a Cloud TPU slice. Untried on a real TPU.
#
#   launch/tpu.sh NAME ZONE train --config paper --workdir /mnt/shared/runs/a
#
# Every worker needs cmlreid-jax[tpu] on its login shell's PATH, and the same shared mount.
set -euo pipefail

if (($# < 3)); then
    echo "Usage: launch/tpu.sh NAME ZONE COMMAND..." >&2
    exit 2
fi

# Two shells read the command on its way: ssh's, and the login shell.
command=$(printf '%q ' exec env CMLREID_COORDINATOR=tpu cmlreid "${@:3}")
exec gcloud compute tpus tpu-vm ssh "$1" --zone="$2" --worker=all \
    --command="bash -lc $(printf %q "$command")"
