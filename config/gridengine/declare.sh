#!/bin/sh
# usage: declare.sh prolog|epilog SPOOL JOB TASK     SPOOL is execd's spool directory on this node
# A Grid Engine prolog and epilog that tell node-agent a job's owner, queue and slots on this node.
# It always exits 0: a prolog that fails puts the queue into an error state.

PATH=${PATH:+$PATH:}/usr/local/bin:/usr/bin:/bin
export PATH
job=$3.$((${4:-0} ? ${4:-0} : 1)) # the spool numbers a job that is no array as task 1
config=$2/active_jobs/$job/config
setting() { sed -n "s/^$1=//p" "$config" | head -n 1; }

if [ "$1" = prolog ]; then
    timeout 20 node-agent declare --job "$job" --cpus "$(setting host_slots)" \
        --uid "$(id -u -- "$(setting job_owner)")" --partition "$(setting queue)"
else
    timeout 20 node-agent declare --job "$job" --remove
fi
exit 0
