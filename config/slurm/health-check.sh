#!/bin/sh
# A Slurm HealthCheckProgram that drains this node if node-agent finds a problem with it.
# It reads the node itself, so it works while the daemon is down. It resumes nothing.

PATH=${PATH:+$PATH:}/usr/local/bin:/usr/bin:/bin # Slurm sets none; add PREFIX/bin if it differs
export PATH
node=${SLURMD_NODENAME:-$(hostname -s)}

command -v node-agent >/dev/null || { echo "$0: add node-agent's directory to PATH" >&2; exit 1; }

# Only a verdict drains: a config that is broken on every node must not empty the cluster.
problem=$(timeout 50 node-agent health --root / | grep -m 1 '^expected')
[ -n "$problem" ] || exit 0
# A reason that is there already may be an administrator's.
sinfo --noheader --nodes "$node" --format %T | grep -qE 'drain|down|fail' && exit 0
scontrol update NodeName="$node" State=DRAIN Reason="node-agent: $problem"
