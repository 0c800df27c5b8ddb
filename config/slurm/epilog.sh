#!/bin/sh
# A Slurm Epilog that removes the job declaration that prolog.sh made.
# It always exits 0: an Epilog that fails drains the node.

PATH=${PATH:+$PATH:}/usr/local/bin:/usr/bin:/bin # Slurm sets no PATH
export PATH

timeout 20 node-agent declare --job "$SLURM_JOB_ID" --remove
exit 0
