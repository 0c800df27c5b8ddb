#!/bin/sh
# usage: [PYTHON=] [DIST_PYTHONS=] tree.sh ARCH DIRECTORY
# Puts what the hub's packages install into DIRECTORY. The hub's own code is in the agent's package,
# so this is its libraries, for each Python that it runs on, and its unit.
set -eu
umask 022

here=$(dirname "$(readlink -f "$0")")
project=$here/../..
libraries=$2/usr/lib/node-agent-hub
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# pip judges a marker by its own Python, which may be older than the hub's.
sed "/python_full_version < '3.11'/d; s/ ; .*//" "$project/requirements.lock" >"$work/constraints"
sed -n '/^hub = \[/,/^\]/s/^ *"\([^;]*\);.*/\1/p' "$project/pyproject.toml" >"$work/requirements"
echo psycopg >>"$work/requirements" # with the system's libpq, which the system keeps up to date

"${PYTHON:-python3}" -m venv "$work/venv"
mkdir -p "$libraries"
for version in ${DIST_PYTHONS:-3.11 3.12 3.13 3.14}; do
    [ "$version" != 3.10 ] || continue
    "$work/venv/bin/python" -m pip --quiet --disable-pip-version-check install --no-compile \
        --root-user-action ignore --only-binary :all: --python-version "$version" \
        --platform "manylinux2014_$1" --platform "manylinux_2_28_$1" --target "$work/$version" \
        --constraint "$work/constraints" --requirement "$work/requirements"
    cp -R "$work/$version/." "$libraries"
done
# The agent's package has the last three.
(cd "$libraries" && rm -rf bin ./*.dist-info/RECORD h11* markupsafe* typing_extensions*)
find "$libraries" -name '*.[ch]' -delete
find "$libraries" -type f -exec chmod 644 {} +

# Python reads this as if it lay in lib/python3.N/site-packages, which is a link to here.
echo ../../../../node-agent-hub |
    install -D -m 644 /dev/stdin "$2/usr/lib/node-agent/lib/site-packages/node-agent-hub.pth"
install -D -m 644 -t "$2/usr/lib/systemd/system" "$project/systemd/node-agent-hub.service"
install -D -m 644 "$here/sysusers.conf" "$2/usr/lib/sysusers.d/node-agent-hub.conf"
install -D -m 644 -t "$2/etc/node-agent" "$project/config/hub.yaml"
