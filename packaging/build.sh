#!/bin/sh
# usage: build.sh BUNDLE DIRECTORY
# Makes a deb and an RPM of what the bundle of `make dist` installs, and the same of the hub. It
# needs dpkg-deb and rpmbuild.
set -eu
umask 022

here=$(dirname "$(readlink -f "$0")")
out=$2
name=$(basename "$1" .tar.gz)
arch=${name##*-}
version=${name%-*}
version=${version##*-}
case $arch in
    x86_64) deb_arch=amd64 ;;
    aarch64) deb_arch=arm64 ;;
    ppc64le) deb_arch=ppc64el ;;
    *) deb_arch=$arch ;;
esac
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Each of these makes `package` from the files in `tree`, with the functions in `hooks`.

# build_rpm SPEC
build_rpm() {
    install -D -m 644 -t "$tree/usr/share/doc/$package" "$here/copyright"
    rpmbuild --quiet -bb --target "$arch-linux" --define "_topdir $work/rpm" --define "_rpmdir $work" \
        --define "version $version" --define "tree $tree" --define "hooks $hooks" \
        --define "today $(LC_ALL=C date '+%a %b %d %Y')" "$1" >/dev/null
    mv "$work/$arch"/*.rpm "$out"
    echo "$out/$package-$version-1.$arch.rpm"
}

# script NAME COMMAND
script() { { cat "$hooks"; echo "$2"; } | install -D -m 755 /dev/stdin "$tree/DEBIAN/$1"; }

# build_deb DIRECTORY: it has the control file, and lintian's overrides.
build_deb() {
    install -D -m 644 "$1/lintian-overrides" "$tree/usr/share/lintian/overrides/$package"
    maintainer=$(sed -n 's/^Maintainer: //p' "$1/control")
    printf '%s (%s-1) stable; urgency=medium\n\n  * Release %s.\n\n -- %s  %s\n' "$package" "$version" \
        "$version" "$maintainer" "$(date -R)" | gzip -9n >"$tree/usr/share/doc/$package/changelog.Debian.gz"
    gzip -9n <"$work/$name/CHANGELOG.md" >"$tree/usr/share/doc/$package/changelog.gz"
    size=$(du -sk --exclude DEBIAN "$tree" | cut -f1)
    # shellcheck disable=SC2016  # dpkg gives each script its $1
    {
        script postinst '[ "$1" != configure ] || after_install'
        script prerm 'if [ "$1" = remove ]; then before_removal; else remove_bytecode; fi'
    }
    sed "s/@VERSION@/$version/; s/@ARCH@/$deb_arch/; s/@SIZE@/$size/" "$1/control" >"$tree/DEBIAN/control"
    (cd "$tree" && find etc -type f -printf '/%p\n' | sort >DEBIAN/conffiles)
    (cd "$tree" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
    dpkg-deb --root-owner-group -Zxz --build "$tree" "$out/${package}_$version-1_$deb_arch.deb" >/dev/null
    echo "$out/${package}_$version-1_$deb_arch.deb"
}

package=node-agent tree=$work/agent hooks=$here/hooks.sh
tar -xf "$1" -C "$work"
PREFIX=/usr UNITDIR=/usr/lib/systemd/system DESTDIR=$tree PYTHON='' "$work/$name/install.sh" >/dev/null
find "$tree" -name __pycache__ -prune -exec rm -r {} + # each node compiles for its own Python
for python in "$tree"/usr/lib/node-agent/bin/*; do ln -sf "../../../bin/${python##*/}" "$python"; done
gzip -9n <"$here/node-agent.1" | install -D -m 644 /dev/stdin "$tree/usr/share/man/man1/node-agent.1.gz"
mkdir -p "$tree/usr/share/doc/node-agent"
for part in CHANGELOG.md README.md config docs; do
    ln -s "../../../lib/node-agent/$part" "$tree/usr/share/doc/node-agent/$part"
done
build_rpm "$here/rpm/node-agent.spec"
# shellcheck disable=SC2016  # dpkg gives each script its $1 and $2
{
    script preinst '[ "$1" != install ] || [ -n "$2" ] || each_config set_aside'
    script postrm 'case $1 in remove) after_removal ;; purge) purge ;; abort-install) after_removal ;; esac'
}
build_deb "$here/deb"

case $arch in x86_64 | aarch64) ;; *) exit 0 ;; esac # elsewhere the hub's libraries lack wheels
package=node-agent-hub tree=$work/hub hooks=$here/hub/hooks.sh
"$here/hub/tree.sh" "$arch" "$tree"
build_rpm "$here/hub/node-agent-hub.spec"
script postrm after_removal
build_deb "$here/hub"
