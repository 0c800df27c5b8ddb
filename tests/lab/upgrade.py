"""The first check in the lab: from the released bundle to the deb, while a job runs."""

import guest
from guest import get, lines, running, sh, submit, until


def test_the_package_takes_over_from_the_released_bundle():
    sh("mkdir /root/bundle && tar -xf /share/bundle.tar.gz -C /root/bundle --strip-components 1")
    sh("/root/bundle/install.sh")
    guest.CONFIG.write_text("interval: 5s  # edited\n")
    sh("systemctl enable --now node-agent")
    guest.forget_lines()
    ended, job = (submit("alice", "-c2 --mem=100", script) for script in ("true", "sleep 900"))
    until(lambda: lines("job_ended", job=ended), "the end of the short job")
    before, old = running(job, 2)["batch"], get("status")["version"]

    sh("dpkg -i /share/node-agent.deb </dev/null")
    after = running(job, 2)["batch"]
    assert old != get("status")["version"] == sh("node-agent --version").split()[1]
    assert [after[key] for key in ("step_key", "start_time")] == [
        before[key] for key in ("step_key", "start_time")
    ]
    assert [each["job"] for each in get("history")["jobs"]] == [ended]
    assert guest.CONFIG.read_text() == "interval: 5s  # edited\n"
    assert sh("systemctl show -P FragmentPath node-agent").endswith(
        "lib/systemd/system/node-agent.service"
    )
    assert sh("systemctl is-enabled node-agent") == "enabled"
    assert sh("find /usr/local -name 'node-agent*' -printf '%p %l'") == (
        "/usr/local/bin/node-agent /usr/bin/node-agent"
    )
    guest.clear()
    assert len(lines("job_ended", job=job)) == 1
