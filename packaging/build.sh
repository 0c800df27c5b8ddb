#!/bin/sh
# usage: build.sh BUNDLE DIRECTORY
# Makes a deb and an RPM of what the bundle of `make dist` installs. It needs dpkg-deb and rpmbuild.
set -eu
umask 022

here=$(dirname "$(readlink -f "$0")")
out=$(readlink -f "$2")
name=$(basename "$1" .tar.gz)
arch=${name##*-}
version=${name%-*}
version=${version##*-}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/tree

tar -xf "$1" -C "$work"
PREFIX=/usr UNITDIR=/usr/lib/systemd/system DESTDIR=$tree PYTHON='' "$work/$name/install.sh" >/dev/null
find "$tree" -name __pycache__ -prune -exec rm -r {} + # each node compiles for its own Python
install -D -m 644 -t "$tree/usr/share/doc/node-agent" "$here/copyright"
for python in "$tree"/usr/lib/node-agent/bin/*; do ln -sf "../../../bin/${python##*/}" "$python"; done
gzip -9n <"$here/node-agent.1" | install -D -m 644 /dev/stdin "$tree/usr/share/man/man1/node-agent.1.gz"
for part in CHANGELOG.md README.md config docs; do
    ln -s "../../../lib/node-agent/$part" "$tree/usr/share/doc/node-agent/$part"
done

rpmbuild --quiet -bb --target "$arch-linux" --define "_topdir $work/rpm" --define "_rpmdir $work" \
    --define "version $version" --define "tree $tree" --define "hooks $here/hooks.sh" \
    --define "today $(LC_ALL=C date '+%a %b %d %Y')" "$here/rpm/node-agent.spec" >/dev/null
mv "$work/$arch"/*.rpm "$out"
echo "$2/node-agent-$version-1.$arch.rpm"

case $arch in x86_64) arch=amd64 ;; aarch64) arch=arm64 ;; ppc64le) arch=ppc64el ;; esac
script() { { cat "$here/hooks.sh"; echo "$2"; } | install -D -m 755 /dev/stdin "$tree/DEBIAN/$1"; }
install -D -m 644 "$here/deb/lintian-overrides" "$tree/usr/share/lintian/overrides/node-agent"
maintainer=$(sed -n 's/^Maintainer: //p' "$here/deb/control")
printf 'node-agent (%s-1) stable; urgency=medium\n\n  * Release %s.\n\n -- %s  %s\n' "$version" "$version" \
    "$maintainer" "$(date -R)" | gzip -9n >"$tree/usr/share/doc/node-agent/changelog.Debian.gz"
gzip -9n <"$work/$name/CHANGELOG.md" >"$tree/usr/share/doc/node-agent/changelog.gz"
size=$(du -sk "$tree" | cut -f1)
# shellcheck disable=SC2016  # dpkg gives each script its $1 and $2
{
    script preinst '[ "$1" != install ] || [ -n "$2" ] || each_config set_aside'
    script postinst '[ "$1" != configure ] || after_install'
    script prerm 'if [ "$1" = remove ]; then before_removal; else remove_bytecode; fi'
    script postrm 'case $1 in remove) after_removal ;; purge) purge ;; abort-install) after_removal ;; esac'
}
sed "s/@VERSION@/$version/; s/@ARCH@/$arch/; s/@SIZE@/$size/" "$here/deb/control" >"$tree/DEBIAN/control"
printf '%s\n' /etc/node-agent/agent.yaml /etc/logrotate.d/node-agent >"$tree/DEBIAN/conffiles"
(cd "$tree" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
dpkg-deb --root-owner-group -Zxz --build "$tree" "$out/node-agent_$version-1_$arch.deb" >/dev/null
echo "$2/node-agent_$version-1_$arch.deb"
