#!/bin/sh
# A Slurm HealthCheckProgram that drains this node if node-agent finds a problem with it.
# It reads the node itself, so it works while the daemon is down. It resumes nothing.

PATH=${PATH:+$PATH:}/usr/local/bin:/usr/bin:/bin # Slurm sets none
export PATH
node=${SLURMD_NODENAME:-$(hostname -s)}

problems=$(timeout 50 node-agent health --root /)
# Only a verdict drains: a broken config on every node must not empty the cluster.
[ $? -eq 1 ] && [ -n "$problems" ] || exit 0
# A reason that is there already may be an administrator's.
sinfo --noheader --nodes "$node" --format %T | grep -qE 'drain|down|fail' && exit 0
scontrol update NodeName="$node" State=DRAIN Reason="node-agent: $(echo "$problems" | head -n 1)"
