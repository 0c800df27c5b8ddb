#!/bin/sh
# Inside the guest: upgrade from the last release to the package, run the checks, and purge it.
set -eu
cp -r /share/pytest /opt/pytest
check() { PYTHONPATH=/opt/pytest python3 -m pytest -v -rsP -p no:cacheprovider "$@"; }

check --noconftest upgrade.py
status=0
check "$@" test_*.py || status=$?
check --noconftest purge.py
exit $status
