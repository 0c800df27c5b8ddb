#!/bin/sh
# A Slurm Prolog that tells node-agent a job's owner, account and partition, and its CPUs and GPUs
# on this node where Slurm's variables leave no doubt of them.
# It always exits 0: a Prolog that fails drains the node.

PATH=${PATH:+$PATH:}/usr/local/bin:/usr/bin:/bin # Slurm sets no PATH
export PATH

timeout 20 node-agent declare --job "$SLURM_JOB_ID" --slurm-prolog
exit 0
