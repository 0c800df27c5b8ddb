# packaging/build.sh defines `version`, `today`, `tree` (the installed files) and `hooks` (hooks.sh).
%global _build_id_links none
%global __os_install_post %{nil}
%global _binary_payload w6.xzdio

Name: node-agent-hub
Version: %{version}
Release: 1
Summary: Central store of the jobs of a cluster
License: LicenseRef-see-copyright
Group: System/Monitoring
Packager: The node-agent project
AutoReqProv: no
Requires: glibc >= 2.28, findutils, node-agent = %{version}
Requires: (/usr/bin/python3.14 or /usr/bin/python3.13 or /usr/bin/python3.12 or /usr/bin/python3.11)

%description
An unprivileged service that keeps the records which each node-agent sends, in
SQLite or PostgreSQL, so that a login node can report on any job and sum what
the whole cluster has used.

%install
cp -a %{tree}/. %{buildroot}

%posttrans
%include %{hooks}
after_install

%preun
%include %{hooks}
if [ "$1" = 0 ]; then before_removal; else remove_bytecode; fi

%postun
%include %{hooks}
after_removal

%files
%config(noreplace) /etc/node-agent/hub.yaml
/usr/lib/node-agent-hub
/usr/lib/node-agent/lib/site-packages/node-agent-hub.pth
/usr/lib/systemd/system/node-agent-hub.service
/usr/lib/sysusers.d/node-agent-hub.conf
%doc /usr/share/doc/node-agent-hub

%changelog
* %{today} The node-agent project - %{version}-1
- Release %{version}.
