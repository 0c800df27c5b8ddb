#!/bin/sh
# usage: [PREFIX=/usr/local] [DESTDIR=] [PYTHON=] [UNITDIR=] install.sh [uninstall]
# Installs the agent: offline from a bundle, or else from the checkout. If it is installed already
# as it would be, this changes nothing. An edited config or logrotate rule is never touched.
set -eu
umask 022

prefix=${PREFIX:-/usr/local}
destdir=${DESTDIR:-}
source=$(dirname "$(readlink -f "$0")")
[ -d "$source/config" ] || source=$(dirname "$source")

home=$destdir$prefix/lib/node-agent
command=$destdir$prefix/bin/node-agent
completion=$destdir$prefix/share/bash-completion/completions/node-agent
unit=$destdir${UNITDIR:-/etc/systemd/system}/node-agent.service
config=$destdir/etc/node-agent/agent.yaml
rule=$destdir/etc/logrotate.d/node-agent
changed=

die() { echo "install.sh: $*" >&2; exit 1; }
has_systemd() { [ -z "$destdir" ] && [ -d /run/systemd/system ]; }
# is_as_shipped FILE NAME: whether FILE is the copy that the last install left as config/NAME.
is_as_shipped() { cmp -s "$1" "$home/config/$2"; }

# find_python MODULES: sets `python` to the real path of a supported Python that has these modules.
# The system's Pythons are tried first: the service cannot run one from a home directory.
find_python() {
    for python in ${PYTHON:-/usr/bin/python3 /usr/bin/python3.1[0-4] python3}; do
        python=$("$python" -c "import os, $1
assert (3, 10) <= sys.version_info < (3, 15)
print(os.path.realpath(sys.executable))" 2>/dev/null) && return
    done
    die "found no Python of 3.10 to 3.14 with $1; name one with PYTHON="
}

# stage DIRECTORY: all that goes into $home, less the bytecode.
stage() {
    python=
    if [ -d "$source/environment" ]; then
        cp -R "$source/environment" "$1"
        if [ -z "$destdir" ] || [ -n "${PYTHON:-}" ]; then find_python sys; fi
    else
        find_python 'sys, ensurepip'
        PYTHON=$python "$source/packaging/environment.sh" "$1"
    fi
    if [ -n "$python" ] && { [ -n "${PYTHON:-}" ] || [ "${python%/*}" != /usr/bin ]; }; then
        ln -s "$python" "$1/bin/python"
    fi
    case $python in /root/* | /home/*)
        echo "The service cannot run a Python in a home directory; name another with PYTHON=" >&2 ;;
    esac
    for part in CHANGELOG.md README.md config docs packaging/compile; do cp -R "$source/$part" "$1"; done
    chmod -R a+rX,go-w "$1"
}

# put MODE FILE DESTINATION
put() {
    if cmp -s "$2" "$3" && [ "$(stat -c %a "$3")" = "$1" ]; then return; fi
    install -D -m "$1" "$2" "$3"
    changed=yes
}

put_unless_edited() {
    if cmp -s "$1" "$source/config/$2"; then
        return
    elif [ ! -e "$1" ] || is_as_shipped "$1" "$2"; then
        put 644 "$source/config/$2" "$1"
    elif ! is_as_shipped "$source/config/$2" "$2"; then
        echo "Kept $1; the new default is $prefix/lib/node-agent/config/$2"
    fi
}

remove_unless_edited() {
    if is_as_shipped "$1" "$2"; then rm "$1"; elif [ -e "$1" ]; then echo "Kept $1, which was edited"; fi
}

do_install() {
    [ "$prefix" = /usr ] || [ ! -d "$destdir/usr/lib/node-agent" ] || die "remove the package first"
    for directory in "${home%/*}" "${command%/*}" "${unit%/*}" "${config%.*}.d" "${rule%/*}"; do
        mkdir -p "$directory" 2>/dev/null || true
        [ -w "$directory" ] || die "cannot write to $directory: use sudo, or DESTDIR="
    done
    work=$(mktemp -d)
    trap 'rm -rf "$work" "$home.new"' EXIT
    stage "$work/home"
    put_unless_edited "$config" agent.yaml
    put_unless_edited "$rule" logrotate.conf
    if ! diff -rq --no-dereference -x __pycache__ "$work/home" "$home" >/dev/null 2>&1; then
        rm -rf "$home.new"
        cp -R "$work/home" "$home.new"
        "$home.new/compile" "$prefix/lib/node-agent"
        rm -rf "$home"
        mv "$home.new" "$home"
        changed=yes
    fi
    sed "s|/usr/local/bin/|$prefix/bin/|" "$source/systemd/node-agent.service" >"$work/unit"
    put 755 "$source/packaging/node-agent" "$command"
    put 644 "$source/packaging/completion.bash" "$completion"
    [ "$(readlink "$unit")" = /dev/null ] || put 644 "$work/unit" "$unit" # unless it is masked
    [ -n "$changed" ] || { echo "Nothing changed."; return; }
    if has_systemd; then
        systemctl daemon-reload
        systemctl try-restart node-agent
    fi
    version=$(sed -n 's/^__version__ = "\(.*\)"/\1/p' "$home/lib/site-packages/agent/__init__.py")
    echo "Installed node-agent $version. Next: systemctl enable --now node-agent; node-agent doctor"
}

do_uninstall() {
    [ -d "$home" ] || die "nothing is installed in $home; give the PREFIX that it was installed with"
    if has_systemd && [ -e "$unit" ]; then systemctl disable --quiet --now node-agent; fi
    remove_unless_edited "$config" agent.yaml
    remove_unless_edited "$rule" logrotate.conf
    rm -rf "$home" "$command" "$completion" "$unit"
    rmdir "${config%.*}.d" "${config%/*}" 2>/dev/null || true
    if has_systemd; then systemctl daemon-reload; fi
}

case $prefix in /*) ;; *) die "PREFIX must be an absolute path, not $prefix" ;; esac
case ${1:-install} in
    install) do_install ;;
    uninstall) do_uninstall ;;
    *) die "usage: install.sh [uninstall]" ;;
esac
