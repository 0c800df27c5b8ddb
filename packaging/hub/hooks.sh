#!/bin/sh
# What both of the hub's packages do as they are installed and removed.
set -e

libraries=/usr/lib/node-agent-hub

has_systemd() { [ -d /run/systemd/system ]; }

after_install() {
    # An image that lacks the program gets the account when it first boots.
    if command -v systemd-sysusers >/dev/null; then systemd-sysusers node-agent-hub.conf; fi
    for python in /usr/bin/python3.1[1-4]; do
        [ ! -x "$python" ] || "$python" -I -m compileall -q "$libraries"
    done
    if has_systemd; then
        systemctl daemon-reload || true
        systemctl try-restart node-agent-hub.service || true
    fi
}

remove_bytecode() {
    [ ! -d "$libraries" ] || find "$libraries" -name __pycache__ -prune -exec rm -rf {} +
}

before_removal() {
    if has_systemd; then systemctl stop node-agent-hub.service || true; fi
    rm -f /etc/systemd/system/*.wants/node-agent-hub.service
    remove_bytecode
}

# Even a purge leaves /var/lib/node-agent-hub, which has the only copy of a cluster's past.
after_removal() {
    if has_systemd; then systemctl daemon-reload || true; fi
}

