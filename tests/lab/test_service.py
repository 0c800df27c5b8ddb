"""The installed agent, as an unprivileged service under real systemd."""

import os
import re
import subprocess
from pathlib import Path

import guest
from guest import (
    configure,
    get,
    lines,
    main_pid,
    running,
    sh,
    submit,
    until,
)


def test_the_service_is_unprivileged_and_hardened():
    status = Path(f"/proc/{main_pid()}/status").read_text()
    assert re.search(r"^Uid:\s+[1-9]", status, re.MULTILINE)
    assert re.search(r"^CapEff:\s+0+$", status, re.MULTILINE)
    report = sh("systemd-analyze security node-agent")
    exposure = float(re.search(r"exposure level for node-agent.service: (\S+)", report)[1])
    print(f"{sh('slurmd -V')}, {sh('systemctl --version').splitlines()[0]}: exposure {exposure}")
    assert exposure <= 2.0


def test_one_user_cannot_see_anothers_steps():
    jobs = {user: submit(user, "-c2 --mem=100", "sleep 900") for user in ("alice", "bob")}
    for job in jobs.values():
        running(job, 2)
    for user, job in jobs.items():
        answer = get("steps", user)
        assert answer["filtered"]
        assert {step["job"] for step in answer["steps"]} == {job}
        assert {step["user"] for step in get("ended", user)["steps"]} <= {user}
    assert {step["job"] for step in get("steps")["steps"]} == set(jobs.values())


def test_reload_takes_a_good_config_and_refuses_a_bad_one():
    pid = main_pid()
    configure("scaling: {max: 40}")
    assert get("scale?cpus=8")["cpu_scaling"] == 40
    guest.CONFIG.write_text("scaling: {max: lots}")
    assert (
        subprocess.run(["systemctl", "reload", "node-agent"], capture_output=True).returncode != 0
    )
    assert "scaling.max" in until(lambda: lines("config_rejected"), "the refusal")[-1]["error"]
    assert (main_pid(), get("scale?cpus=8")["cpu_scaling"]) == (pid, 40)
    configure("")


def test_the_watchdog_restarts_a_frozen_agent_and_steps_keep_their_keys():
    job = submit("alice", "-c2 --mem=100", "srun sleep 900")
    keys = {name: step["step_key"] for name, step in running(job, 3).items()}
    frozen = main_pid()
    sh(f"kill -STOP {frozen}")
    until(lambda: main_pid() not in (0, frozen), "a new agent")
    until(lambda: sh("systemctl is-active node-agent", check=False) == "active", "it to be ready")
    assert {name: step["step_key"] for name, step in running(job, 3).items()} == keys
    again = until(lambda: lines("step_started", job=job, step="0", already_running=True), "a start")
    assert len(again) == 1


def test_pinned_to_one_cpu_it_still_sees_them_all_and_can_sample_on_the_clock():
    drop_in = Path("/etc/systemd/system/node-agent.service.d/pin.conf")
    drop_in.parent.mkdir(exist_ok=True)
    drop_in.write_text("[Service]\nCPUAffinity=0\n")
    guest.CONFIG.write_text("interval: 10s\nalign: true")
    try:
        sh("systemctl daemon-reload && systemctl restart node-agent")
        assert os.sched_getaffinity(main_pid()) == {0}
        run = get("status")["daemon"]["run_id"]
        until(lambda: len(lines("node_sample", run_id=run)) >= 4, "four samples")
        _at_start, *later = lines("node_sample", run_id=run)
        assert (later[0]["cpus_online"], get("topology")["threads"]) == (8, 8)
        delays = [float(each["timestamp"][17:-1]) % 10 for each in later]
        print(f"the ticks were late by {', '.join(f'{delay:.2f}' for delay in delays)} s")
        assert min(delays) < 1
    finally:
        drop_in.unlink()
        drop_in.parent.rmdir()
        sh("systemctl daemon-reload && systemctl restart node-agent")


def test_sampling_goes_on_when_the_clock_is_set_back_an_hour():
    configure("interval: 2s")
    pid = main_pid()
    sh("date -s '-1 hour'")
    try:
        before = len(lines("node_sample"))
        until(lambda: len(lines("node_sample")) >= before + 5, "five more ticks", timeout=60)
    finally:
        sh("date -s '+1 hour'")
    assert main_pid() == pid


def test_the_service_logs_to_a_file_that_the_shipped_rule_names_and_serves_metrics():
    configure(
        "interval: 2s\nmetrics: {listen: '127.0.0.1:9817'}\n"
        "output: {file: /var/log/node-agent/agent.jsonl}"
    )
    until(
        lambda: sh("grep node_sample /var/log/node-agent/*.jsonl", check=False),
        "a line in the file",
    )
    assert "\nnode_agent_cpus_online 8\n" in sh("curl -sS http://127.0.0.1:9817/metrics")
    configure("")
