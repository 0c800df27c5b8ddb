#!/bin/sh
# A Slurm HealthCheckProgram that drains this node if node-agent finds it unhealthy.
# It reads the node itself, so it works while the daemon is down. It never resumes a node.

PATH=${PATH:+$PATH:}/usr/local/bin:/usr/bin:/bin # Slurm sets no PATH; add PREFIX/bin if it differs
export PATH
node=${SLURMD_NODENAME:-$(hostname -s)}

command -v node-agent >/dev/null || { echo "$0: add node-agent's directory to PATH" >&2; exit 1; }

# Drain only for a failed check, whose line starts with "expected". A config that is broken on
# every node must not drain the whole cluster. SIGINT lets node-agent end its lstopo, and comes
# before Slurm kills this script at 60 s.
problem=$(timeout -s INT -k 2 50 node-agent health --root / | grep -m 1 '^expected')
[ -n "$problem" ] || exit 0
# Do not overwrite an existing Reason, which an administrator may have set. In sinfo, the states
# "inval" and "reboot" hide a drain.
state=$(sinfo --noheader --nodes "$node" --format %T) || exit 1
case $state in *drain* | *down* | *fail* | *inval* | *reboot*) exit 0 ;; esac
scontrol update NodeName="$node" State=DRAIN Reason="node-agent: $problem"
