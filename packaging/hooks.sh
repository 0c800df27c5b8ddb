#!/bin/sh
# What both packages do as they are installed and removed. Each of their scripts begins with this.
set -e

# Where install.sh puts the agent. Its unit and its command would hide the package's.
bundle=/usr/local/lib/node-agent
bundles_command=/usr/local/bin/node-agent
bundles_unit=/etc/systemd/system/node-agent.service

has_systemd() { [ -d /run/systemd/system ]; }

# dpkg would prompt about a config file that exists before the first install. So preinst moves the
# file aside, and postinst puts it back.
each_config() {
    "$1" /etc/node-agent/agent.yaml agent.yaml
    "$1" /etc/logrotate.d/node-agent logrotate.conf
}
aside() { echo "/etc/node-agent/.$1.before-package"; }
set_aside() { [ ! -e "$1" ] || { mkdir -p /etc/node-agent; mv "$1" "$(aside "$2")"; }; }
put_back() { [ ! -e "$(aside "$2")" ] || mv "$(aside "$2")" "$1"; }
drop_if_default() { ! cmp -s "$(aside "$2")" "$bundle/config/$2" || rm "$(aside "$2")"; }

replace_bundle() {
    link=/etc/systemd/system/multi-user.target.wants/node-agent.service
    [ ! -L "$link" ] || ln -sf /usr/lib/systemd/system/node-agent.service "$link"
    mv "$bundles_unit" /etc/node-agent/node-agent.service.old
    echo "node-agent: replaced $bundle. If you had edited its unit, see /etc/node-agent/node-agent.service.old"
    rm -rf "$bundle" /usr/local/share/bash-completion/completions/node-agent
    ln -sf /usr/bin/node-agent "$bundles_command" # a site's Prolog may name it
}

after_install() {
    each_config drop_if_default
    each_config put_back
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
    each_config put_back # it may never have been configured
    if has_systemd; then systemctl daemon-reload || true; fi
}

purge() {
    [ ! -d "$bundle" ] || return 0 # the history belongs to the agent that install.sh installed
    rm -f /etc/node-agent/node-agent.service.old
    rmdir /etc/node-agent 2>/dev/null || true
    rm -rf /var/lib/node-agent /var/lib/private/node-agent /var/log/node-agent \
        /var/log/private/node-agent /run/node-agent-steps /run/node-agent-outcomes
}

