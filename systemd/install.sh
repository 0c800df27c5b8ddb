#!/bin/sh
# usage: [PREFIX=/usr/local] [DESTDIR=] [PYTHON=] install.sh [uninstall]
# Installs the agent in its own virtual environment: offline from a bundle's wheels, or else from
# the checkout. An edited config or logrotate rule is never touched.
set -eu
umask 022

prefix=${PREFIX:-/usr/local}
destdir=${DESTDIR:-}
source=$(dirname "$(readlink -f "$0")")
[ -d "$source/config" ] || source=$(dirname "$source")

home=$destdir$prefix/lib/node-agent
command=$destdir$prefix/bin/node-agent
unit=$destdir/etc/systemd/system/node-agent.service
config=$destdir/etc/node-agent/agent.yaml
rule=$destdir/etc/logrotate.d/node-agent

die() { echo "install.sh: $*" >&2; exit 1; }
has_systemd() { [ -z "$destdir" ] && [ -d /run/systemd/system ]; }
# is_as_shipped FILE NAME: whether FILE is the copy that the last install left as config/NAME.
is_as_shipped() { cmp -s "$1" "$home/config/$2"; }

find_python() {
    needs='sys, venv'
    [ -d "$source/wheels" ] || needs="$needs, ensurepip"
    # Try the system's Pythons first: the service's user cannot run one in a home directory.
    for python in ${PYTHON:-/usr/bin/python3 /usr/bin/python3.1[0-9] python3}; do
        "$python" -c "import $needs; sys.exit(sys.version_info < (3, 10))" 2>/dev/null && return
    done
    die "found no Python 3.10 or later with venv; name one with PYTHON="
}

make_environment() {
    if [ -d "$source/wheels" ]; then
        "$python" -m venv --without-pip "$1"
        "$1/bin/python" "$(echo "$source"/wheels/pip-*.whl)/pip" install --quiet --no-compile \
            --disable-pip-version-check --no-index --find-links "$source/wheels" 'node-agent[apel,cluster]'
    else
        "$python" -m venv "$1"
        "$1/bin/python" -m pip install --quiet --no-compile --disable-pip-version-check \
            --use-pep517 --constraint "$source/requirements.lock" "${source}[apel,cluster]"
    fi
    # Remove references to the build path, since the environment is moved and may be packaged.
    find "$1/bin" -type f -delete
    sed -i '/^command/d' "$1/pyvenv.cfg"
    "$1/bin/python" -m compileall -q -f -s "$1" -p "$prefix/lib/node-agent" "$1/lib"
}

put_unless_edited() {
    if [ -e "$1" ] && ! is_as_shipped "$1" "$2" && ! cmp -s "$1" "$source/config/$2"; then
        echo "Kept $1; the new default is $prefix/lib/node-agent/config/$2"
    else
        install -D -m 644 "$source/config/$2" "$1"
    fi
}

remove_unless_edited() {
    if is_as_shipped "$1" "$2"; then rm "$1"; elif [ -e "$1" ]; then echo "Kept $1, which was edited"; fi
}

do_install() {
    find_python
    for directory in "${home%/*}" "${command%/*}" "${unit%/*}" "${config%/*}" "${rule%/*}"; do
        mkdir -p "$directory" 2>/dev/null || true
        [ -w "$directory" ] || die "cannot write to $directory: use sudo, or DESTDIR="
    done
    trap 'rm -rf "$home.new"' EXIT
    rm -rf "$home.new"
    make_environment "$home.new"
    cp -R "$source/config" "$source/docs" "$home.new"
    chmod -R a+rX "$home.new"
    case $(readlink -f "$home.new/bin/python") in /root/* | /home/*)
        echo "The service cannot run a Python in a home directory; name another with PYTHON=" >&2 ;;
    esac
    put_unless_edited "$config" agent.yaml
    put_unless_edited "$rule" logrotate.conf
    rm -rf "$home" "$command"
    mv "$home.new" "$home"

    cat >"$command" <<'END'
#!/bin/sh
self=$0
[ ! -L "$self" ] || self=$(readlink -f "$self")
exec "${self%/*}/../lib/node-agent/bin/python" -I -m agent "$@"
END
    chmod 755 "$command"
    sed "s|/usr/local/bin/|$prefix/bin/|" "$source/systemd/node-agent.service" >"$unit"
    if has_systemd; then
        systemctl daemon-reload
        systemctl try-restart node-agent
    fi
    echo "Installed $("$command" --version). Next: systemctl enable --now node-agent; node-agent doctor"
}

do_uninstall() {
    [ -d "$home" ] || die "nothing is installed in $home; give the PREFIX that it was installed with"
    if has_systemd && [ -e "$unit" ]; then systemctl disable --quiet --now node-agent; fi
    remove_unless_edited "$config" agent.yaml
    remove_unless_edited "$rule" logrotate.conf
    rm -rf "$home" "$command" "$unit"
    rmdir "${config%/*}" 2>/dev/null || true
    if has_systemd; then systemctl daemon-reload; fi
}

case $prefix in /*) ;; *) die "PREFIX must be an absolute path, not $prefix" ;; esac
case ${1:-install} in
    install) do_install ;;
    uninstall) do_uninstall ;;
    *) die "usage: install.sh [uninstall]" ;;
esac
