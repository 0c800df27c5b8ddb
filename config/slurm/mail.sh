#!/bin/sh
# Slurm's MailProg: adds node-agent's report to the mail at a job's end. slurm.conf can name only a
# program, and no arguments. The subject and the recipient are passed on as they are.

PATH=${PATH:+$PATH:}/usr/local/bin:/usr/bin:/bin # Slurm sets no PATH
export PATH

exec node-agent mail "$@"
