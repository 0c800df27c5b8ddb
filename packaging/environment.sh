#!/bin/sh
# usage: [PYTHON=] [DIST_PYTHONS=] [DIST_ARCH=] environment.sh DIRECTORY
# Builds the agent and its dependencies into one virtual environment for every supported Python.
# Their compiled modules have the version in their names, and so can lie side by side.
set -eu
umask 022

project=$(dirname "$(dirname "$(readlink -f "$0")")")
arch=${DIST_ARCH:-$(uname -m)}
target=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"${PYTHON:-python3}" -m venv "$work/venv"
pip() { "$work/venv/bin/python" -m pip --quiet --disable-pip-version-check "$@"; }
pip wheel --use-pep517 --constraint "$project/requirements.lock" --wheel-dir "$work/wheels" \
    "${project}[apel,cluster]"

case $arch in
    x86_64 | aarch64) versions="3.10 3.11 3.12 3.13 3.14" ;;
    # Elsewhere some libraries have no wheels, and have just been compiled for this Python alone.
    *) versions=$("$work/venv/bin/python" -c 'import sys; print("%d.%d" % sys.version_info[:2])') ;;
esac

# pip judges a dependency's markers by its own Python, so each Python's libraries are named here.
libraries=$(find "$work/wheels" -name '*.whl' -printf '%f\n' | cut -d- -f1 |
    grep -vx -e node_agent -e backports_zstd -e typing_extensions)
sed 's/ ; python_full_version < .3\.14.$//' "$project/requirements.lock" >"$work/constraints"

mkdir -p "$target/bin" "$target/lib/site-packages"
for version in ${DIST_PYTHONS:-$versions}; do
    backports=typing-extensions
    [ "$version" = 3.14 ] || backports="$backports backports-zstd"
    # shellcheck disable=SC2086  # both are lists of words
    pip install --no-deps --no-compile --no-warn-conflicts --root-user-action ignore \
        --constraint "$work/constraints" --find-links "$work/wheels" --only-binary :all: \
        --python-version "$version" --platform "manylinux2014_$arch" --platform "manylinux_2_28_$arch" \
        --platform "linux_$arch" \
        --target "$work/$version" "$work"/wheels/node_agent-*.whl $libraries $backports
    cp -R "$work/$version/." "$target/lib/site-packages"
    mkdir "$target/lib/python$version"
    ln -s ../site-packages "$target/lib/python$version/site-packages"
    ln -s "/usr/bin/python$version" "$target/bin/python$version"
done
echo "include-system-site-packages = false" >"$target/pyvenv.cfg"

# No trace of this build is left, so that two builds of one source are the same.
cd "$target/lib/site-packages"
rm -rf bin etc share ./*.dist-info/RECORD ./*.dist-info/direct_url.json
find . -name '*.[ch]' -delete
find . -type f -exec chmod 644 {} +
