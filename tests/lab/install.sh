#!/bin/sh
# Inside the guest: install the package, and run one part of the checks.
set -eu
part=$1
shift
cp -r /share/pytest /opt/pytest
install /share/load /usr/local/bin
[ ! -d /share/programs ] || cp -r /share/programs /opt
check() { PYTHONPATH=/opt/pytest python3 -m pytest -v -rsP -p no:cacheprovider "$@"; }

status=0
if [ "$part" = whole ]; then
    check --noconftest upgrade.py
    check "$@" test_*.py || status=$?
    check --noconftest purge.py
else
    dpkg -i /share/node-agent.deb </dev/null >/dev/null
    systemctl enable --now node-agent
    check --noconftest "$@" "$part.py" || status=$?
fi
exit $status
