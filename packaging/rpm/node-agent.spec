# packaging/build.sh defines `version`, `today`, `tree` (the installed files) and `hooks` (hooks.sh).
%global _build_id_links none
%global __os_install_post %{nil}
%global _binary_payload w6.xzdio

Name: node-agent
Version: %{version}
Release: 1
Summary: Monitor of the jobs and the hardware of a compute node
License: LicenseRef-see-copyright
Group: System/Monitoring
Packager: The node-agent project
AutoReqProv: no
Requires: glibc >= 2.28, coreutils, diffutils, findutils, grep
Requires: (/usr/bin/python3.14 or /usr/bin/python3.13 or /usr/bin/python3.12 or /usr/bin/python3.11 or /usr/bin/python3.10)

%description
An unprivileged daemon that tells what each job and step holds and uses of the
CPUs, the memory and the GPUs, how it did, and whether the hardware is all
there. It writes JSON lines, and answers on a local socket and to Prometheus.

%install
cp -a %{tree}/. %{buildroot}

# This comes after the last release's files are gone, and after every package of an image is there.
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
%dir /etc/node-agent
%dir /etc/node-agent/agent.d
%config(noreplace) /etc/node-agent/agent.yaml
%config(noreplace) /etc/logrotate.d/node-agent
/usr/bin/node-agent
/usr/lib/node-agent
/usr/lib/systemd/system/node-agent.service
/usr/share/bash-completion/completions/node-agent
%doc /usr/share/doc/node-agent
%doc /usr/share/man/man1/node-agent.1.gz

%changelog
* %{today} The node-agent project - %{version}-1
- Release %{version}.
