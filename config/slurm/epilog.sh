#!/bin/sh
# A Slurm Epilog that tells node-agent a job's exit code, and removes what prolog.sh declared.
# It always exits 0: an Epilog that fails drains the node.

PATH=${PATH:+$PATH:}/usr/local/bin:/usr/bin:/bin # Slurm sets no PATH
export PATH

timeout 20 node-agent declare --job "$SLURM_JOB_ID" --remove --slurm-epilog
exit 0
