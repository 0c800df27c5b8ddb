#!/bin/sh
# Inside the guest: install the agent as the manual says, then run the checks.
set -eu
python3 -m venv /opt/node-agent
/opt/node-agent/bin/pip install --quiet --no-index --find-links /share/wheels node-agent
ln -s /opt/node-agent/bin/node-agent /usr/local/bin/node-agent
install -D -m 644 /share/config/agent.yaml /etc/node-agent/agent.yaml
install -m 644 /share/systemd/node-agent.service /etc/systemd/system/
systemctl enable --quiet --now node-agent

/opt/node-agent/bin/pip install --quiet --no-index --no-compile --find-links /share/wheels \
    --target /opt/pytest --root-user-action ignore pytest
PYTHONPATH=/opt/pytest exec python3 -m pytest -v -rsP -p no:cacheprovider "$@" test_on_slurm.py
