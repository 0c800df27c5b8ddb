#!/bin/sh
# Inside the guest: install the agent as the manual says, then run the checks.
set -eu
mkdir /root/bundle
tar -xf /share/bundle.tar.gz -C /root/bundle --strip-components 1
/root/bundle/install.sh
systemctl enable --quiet --now node-agent

cp -r /share/pytest /opt/pytest
PYTHONPATH=/opt/pytest exec python3 -m pytest -v -rsP -p no:cacheprovider "$@" test_*.py
