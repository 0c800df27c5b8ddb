#!/bin/sh
# Slurm's MailProg: adds node-agent's report to the mail at a job's end. slurm.conf can name only a
# program, and no arguments. The subject and the recipient are passed on as they are.

PATH=${PATH:+$PATH:}/usr/local/bin:/usr/bin:/bin # Slurm sets no PATH
export PATH

node-agent mail "$@" && exit

# It could not even start, as in the middle of an upgrade. Only plain addresses are left to mail.
case $3 in '' | *[!A-Za-z0-9@._+,-]* | -* | *,-*) exit 2 ;; esac
exec mail -s "$2" "$3" </dev/null
