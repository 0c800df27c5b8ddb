#!/bin/sh
# What both packages do as they are installed and removed. Each of their scripts begins with this.
set -e

# Where install.sh puts the agent. Its unit and its command would hide the package's.
bundle=/usr/local/lib/node-agent
bundles_command=/usr/local/bin/node-agent
bundles_unit=/etc/systemd/system/node-agent.service

has_systemd() { [ -d /run/systemd/system ]; }

# A file that is there before the package is the site's own, unless it is the bundle's default.
# It waits under another name, since dpkg would stop to ask about it.
set_aside() {
    if cmp -s "$1" "$bundle/config/$2"; then rm "$1"; elif [ -e "$1" ]; then mv "$1" "$1.kept"; fi
}

before_first_install() {
    set_aside /etc/node-agent/agent.yaml agent.yaml
    set_aside /etc/logrotate.d/node-agent logrotate.conf
}

put_back() {
    for file in /etc/node-agent/agent.yaml /etc/logrotate.d/node-agent; do
        [ ! -e "$file.kept" ] || mv "$file.kept" "$file"
    done
}

replace_bundle() {
    link=/etc/systemd/system/multi-user.target.wants/node-agent.service
    [ ! -L "$link" ] || ln -sf /usr/lib/systemd/system/node-agent.service "$link"
    rm -rf "$bundle" "$bundles_unit" /usr/local/share/bash-completion/completions/node-agent
    ln -sf /usr/bin/node-agent "$bundles_command" # a site's Prolog may name it
}

after_install() {
    put_back
    /usr/lib/node-agent/compile
    if [ -d "$bundle" ] && grep -qs "^ExecStart=$bundles_command " "$bundles_unit"; then
        replace_bundle
    fi
    if has_systemd; then
        systemctl daemon-reload || true
        systemctl try-restart node-agent.service || true
    fi
}

remove_bytecode() {
    [ ! -d /usr/lib/node-agent ] || find /usr/lib/node-agent -name __pycache__ -prune -exec rm -rf {} +
}

before_removal() {
    if has_systemd; then systemctl stop node-agent.service || true; fi
    rm -f /etc/systemd/system/*.wants/node-agent.service
    [ "$(readlink "$bundles_command")" != /usr/bin/node-agent ] || rm "$bundles_command"
    remove_bytecode
}

after_removal() {
    if has_systemd; then systemctl daemon-reload || true; fi
}

purge() {
    rm -rf /var/lib/node-agent /var/lib/private/node-agent /var/log/node-agent \
        /var/log/private/node-agent /run/node-agent-steps /run/node-agent-outcomes
}

