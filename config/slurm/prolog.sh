#!/bin/sh
# A Slurm Prolog that tells node-agent a job's CPUs on this node, its owner and its GPUs.
# It always exits 0: a Prolog that fails drains the node.

PATH=${PATH:+$PATH:}/usr/local/bin:/usr/bin:/bin # Slurm sets no PATH
export PATH

# SLURM_JOB_CPUS_PER_NODE, such as 24(x2),12, follows the order of the job's nodes. Slurm 22.05
# sets only SLURM_NODELIST, the older name of SLURM_JOB_NODELIST.
cpus_here() {
    timeout 5 scontrol show hostnames "${SLURM_JOB_NODELIST:-$SLURM_NODELIST}" | awk '
        $0 == ENVIRON["SLURMD_NODENAME"] {
            runs = split(ENVIRON["SLURM_JOB_CPUS_PER_NODE"], run, ",")
            for (i = 1; i <= runs; i++) {
                split(run[i], part, /[(x)]+/)
                nodes += part[2] ? part[2] : 1
                if (nodes >= NR) { print part[1]; exit }
            }
        }'
}

cpus=$(cpus_here)
timeout 20 node-agent declare --job "$SLURM_JOB_ID" --uid "$SLURM_JOB_UID" \
    --cpus "${cpus:-0}" --gpus "${SLURM_JOB_GPUS:-}"
exit 0
