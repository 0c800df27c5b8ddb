"""The installed agent, as an unprivileged service, on real Slurm under real systemd.

These run as root inside the lab's virtual machine, in this order: `make test-lab`.
"""

import os
import re
import socket
import subprocess
from pathlib import Path
from statistics import median

import guest
import pytest
from guest import IS_V2, MIB, configure, get, lines, running, sh, submit, until

EXAMPLES = "/usr/local/lib/node-agent/config/slurm"
TWO_STEPS = (
    "for mem in 200 300; do srun --exact -n1 -c2 --mem=$mem --gres=none sleep 900 & done; wait"
)


@pytest.fixture(scope="module", autouse=True)
def only_in_the_lab():
    assert socket.gethostname() == "node1"
    assert Path("/run/lab/node-lab").exists(), "these checks set the clock and change Slurm"


@pytest.fixture(autouse=True)
def idle_node():
    yield
    guest.clear()


@pytest.fixture
def slurm_conf():
    """Changes Slurm's config, for the length of one check."""
    files = {path: path.read_text() for path in Path("/etc/slurm").glob("*.conf")}

    def change(more="", constrain=True):
        main = Path("/etc/slurm/slurm.conf")
        main.write_text(files[main] + more)
        if not constrain:
            Path("/etc/slurm/cgroup.conf").write_text("ConstrainCores=no\nConstrainRAMSpace=no\n")
        guest.restart_slurm()

    yield change
    guest.clear()
    for path, text in files.items():
        path.write_text(text)
    guest.restart_slurm()


def main_pid():
    return int(sh("systemctl show -P MainPID node-agent"))


def assert_has_slurms_figures(job, steps):
    for name, step in steps.items():
        cpus, mebibytes = guest.slurm_figures(job, name)
        assert (step["cpus"], step["mem_allocated_bytes"]) == (cpus, mebibytes * MIB), step
        assert (step["cpu_scaling"], step["mem_scaling"]) == guest.percentages(cpus, mebibytes)


def short_steps(command, count):
    """Run them in a job that is twice their size, and return their start and end lines."""
    configure("interval: 60s")
    step = f"srun --exact -n1 -c2 --mem=100 {command}"
    job = submit("alice", "-c4 --mem=400", f"for i in $(seq {count}); do {step}; done")
    guest.finish(job)
    starts, ends = (
        [line for line in lines(event, job=job) if line["step"].isdigit()]
        for event in ("step_started", "step_ended")
    )
    for found in (starts, ends):
        assert sorted(int(line["step"]) for line in found) == list(range(count))
    assert {line["step_key"] for line in starts} == {line["step_key"] for line in ends}
    assert {line["user"] for line in starts + ends} == {"alice"}
    own = [end for end in ends if (end["cpus"], end["mem_allocated_bytes"]) == (2, 100 * MIB)]
    complete = sum(end["complete"] for end in ends)
    print(f"{command}: {count} started and ended, {len(own)} with own limits, {complete} complete")
    if IS_V2:
        assert {(line["cpus"], line["mem_allocated_bytes"]) for line in starts + ends} == {
            (2, 100 * MIB)
        }
        assert complete >= 0.95 * count
    return ends


def test_the_service_is_unprivileged_and_hardened():
    status = Path(f"/proc/{main_pid()}/status").read_text()
    assert re.search(r"^Uid:\s+[1-9]", status, re.MULTILINE)
    assert re.search(r"^CapEff:\s+0+$", status, re.MULTILINE)
    report = sh("systemd-analyze security node-agent")
    exposure = float(re.search(r"exposure level for node-agent.service: (\S+)", report)[1])
    print(f"{sh('slurmd -V')}, {sh('systemctl --version').splitlines()[0]}: exposure {exposure}")
    assert exposure <= 2.0


def test_hwloc_counts_the_node_from_inside_the_sandbox():
    topology = until(lambda: lines("topology"), "the topology")[0]
    counts = [topology[key] for key in ("source", "sockets", "cores", "threads", "numa_nodes")]
    assert counts == ["hwloc", 2, 4, 8, 2]
    assert topology["gpus"] == 0  # virtio's count only through the config


def test_percentages_agree_with_scontrol_and_reach_the_journal():
    configure("interval: 5s")
    job = submit("alice", "-n3 -c2 --mem=1000", TWO_STEPS)
    steps = running(job, 4)
    assert_has_slurms_figures(job, steps)
    line = until(lambda: lines("step_sample", job=job, step="0"), "a step's line in the journal")[0]
    assert (line["user"], line["cpu_scaling"], line["cpus_source"]) == ("alice", 25, "step")
    assert (get("node")["cpus_allocated"], get("node")["cpus_free"]) == (6, 2)


def test_fifty_one_second_steps_each_get_a_start_and_an_end():
    walls = [end["wall_seconds"] for end in short_steps("sleep 1", 50)]
    assert all(wall >= 1 for wall in walls), walls


def test_twenty_of_srun_true_each_get_a_start_and_an_end():
    assert len(short_steps("true", 20)) == 20


def test_a_bare_srun_true_gets_its_owner():
    before = len(lines("step_ended", step="0", user="bob"))
    for _ in range(3):
        sh("srun -c2 true", "bob")
    until(
        lambda: len(lines("step_ended", step="0", user="bob")) == before + 3, "bob's three ends", 30
    )


def test_cpu_time_is_within_five_percent_of_the_steps_own_measure():
    configure(f"interval: {'60s' if IS_V2 else '0.25'}\noutput: {{step_samples_every: 0}}")
    Path("/tmp/burn.py").write_text(
        "from time import process_time as cpu\nwhile cpu() < 10: sum(range(10000))\nprint(cpu())"
    )
    job = submit("alice", "-c2 --mem=200", "srun python3 /tmp/burn.py")
    guest.finish(job)
    own = float(Path(f"/tmp/job-{job}.out").read_text().split()[-1])
    (end,) = lines("step_ended", job=job, step="0")
    print(f"the step measured {own:.2f} s, the agent {end['cpu_seconds']:.2f} s")
    assert end["cpu_seconds"] == pytest.approx(own, rel=0.05)


def test_an_oom_kill_is_counted():
    configure("interval: 60s" if IS_V2 else "interval: 1s")
    # v1 may not be readable after the last task, so there the step outlives its victim.
    script = "python3 -c 'str(1) * 400_000_000'" + ("" if IS_V2 else "; sleep 5")
    job = submit("alice", "-c2 --mem=500", f'srun --mem=100 sh -c "{script}"')
    guest.finish(job)
    (end,) = lines("step_ended", job=job, step="0")
    assert end["oom_kills"] >= 1
    assert end["mem_peak_bytes"] >= 95 * MIB
    assert lines("step_ended", job=job, step="batch")[0]["oom_kills"] == 0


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


def test_a_pattern_makes_a_systemd_scope_a_step():
    configure("steps: {patterns: ['system.slice/work-{job}.scope']}")
    sh("systemd-run --scope -u work-77 -p MemoryMax=300M -p CPUAccounting=yes --uid bob sleep 5")
    (end,) = until(lambda: lines("step_ended", job="77", scheduler="cgroup"), "the scope's end")
    assert (end["user"], end["mem_allocated_bytes"], end["step"]) == ("bob", 300 * MIB, None)


def test_the_controller_gives_unconstrained_steps_slurms_numbers(slurm_conf):
    slurm_conf(constrain=False)
    configure("interval: 5s\ncontroller: {enabled: true, timeout: 60s}")
    job = submit("alice", "-n2 -c2 --mem=1000 --gres=gpu:1", TWO_STEPS)
    forger = submit(
        "bob", "-c2 --mem=100 -J $'x\\n     Nodes=node1 CPU_IDs=0-7 Mem=9 GRES='", "sleep 900"
    )
    array = submit("bob", "--array=1 -c2 --mem=150", "sleep 900")

    def has_all():
        steps = running(job, 4)
        sizes = {step["mem_allocated_bytes"] for step in steps.values()}
        return sizes == {200 * MIB, 300 * MIB, 1000 * MIB} and steps

    steps = until(has_all, "the controller's figures")
    assert_has_slurms_figures(job, steps)
    assert {(step["cpus_source"], step["gpus"]) for step in steps.values()} == {("controller", 1)}
    assert running(f"{array}_1", 2)["batch"]["job"] == array
    until(lambda: f"step {forger}.batch" in get("status")["failed_sources"], "the forgery's report")
    assert running(forger, 2)["batch"]["cpus"] is None


def test_the_example_prolog_and_epilog_declare_a_job(slurm_conf):
    sh(f"install {EXAMPLES}/prolog.sh {EXAMPLES}/epilog.sh /etc/slurm/")
    slurm_conf("Prolog=/etc/slurm/prolog.sh\nEpilog=/etc/slurm/epilog.sh\n", constrain=False)
    configure("interval: 5s")
    job = submit("bob", "-c4 --mem=100 --gres=gpu:2", "sleep 900")
    batch = running(job, 2)["batch"]
    assert (batch["cpus"], batch["cpus_source"], batch["gpu_ids"]) == (
        4,
        "declared_job",
        ["0", "1"],
    )
    assert (get("node")["cpus_allocated"], get("node")["gpus_allocated"]) == (4, 2)
    guest.clear()
    until(lambda: not sh("ls /run/node-agent-steps"), "the Epilog")
    assert sh("sinfo -ho %T") == "idle"


def test_a_gpu_that_is_removed_is_reported_fails_the_check_and_drains_the_node(slurm_conf):
    counting = "interval: 2s\ntopology: {interval: 5s, gpus: {include: ['1af4:1050']}}\n"
    configure(counting)
    address = until(lambda: get("topology")["gpu_devices"], "the GPUs")[1]["address"]
    configure(counting + sh("node-agent health --learn"))
    assert (get("topology")["gpus"], sh("node-agent health")) == (2, "healthy")
    sh(f"install {EXAMPLES}/health-check.sh /etc/slurm/")
    slurm_conf("HealthCheckProgram=/etc/slurm/health-check.sh\nHealthCheckInterval=20\n")
    sh("/etc/slurm/health-check.sh")
    assert sh("sinfo -ho %T") == "idle"

    sh(f"echo 1 >/sys/bus/pci/devices/{address}/remove")
    try:
        (changed,) = until(lambda: lines("topology_changed"), "the change")
        assert changed["changes"] == [f"lost GPU {address} (1af4:1050)"]
        until(lambda: lines("health", problems=["expected 2 GPUs, found 1"]), "the failed check")
        assert sh("node-agent health; echo $?").splitlines() == ["expected 2 GPUs, found 1", "1"]
        until(lambda: sh("sinfo -ho %T") == "drained", "the drain")
        assert sh("sinfo -ho %E") == "node-agent: expected 2 GPUs, found 1"
    finally:
        sh("echo 1 >/sys/bus/pci/rescan")
        until(lambda: sh("node-agent health", check=False) == "healthy", "the GPU's return")
        sh("scontrol update NodeName=node1 State=RESUME", check=False)
    assert [line["changes"][0][:6] for line in lines("topology_changed")] == ["lost G", "gained"]
    assert lines("health")[-1]["healthy"]


def test_the_nodes_address_is_slurms(slurm_conf):
    Path("/etc/slurm/topology.conf").write_text(
        "SwitchName=s1 Nodes=node1\nswitchname=s2 \\\n  Nodes=node1 # on two leaves\n"
        "SwitchName=mid Switches=s[1-2]\nSwitchName=top Switches=mid\n"
    )
    slurm_conf("TopologyPlugin=topology/tree\n")
    configure("topology: {switches: /etc/slurm/topology.conf}")
    slurms = sh("srun printenv SLURM_TOPOLOGY_ADDR SLURM_TOPOLOGY_ADDR_PATTERN", "alice").split()
    line = until(
        lambda: [each for each in lines("topology") if each["topology_addr"]], "an address"
    )[0]
    assert [line["topology_addr"], line["topology_addr_pattern"]] == slurms
    print(*slurms)


def test_a_cpu_taken_offline_shows_in_the_next_percentages():
    configure("interval: 2s")
    job = submit("alice", "-c2 --mem=100", "sleep 900")
    assert running(job, 2)["batch"]["cpu_scaling"] == 25
    sh("echo 0 >/sys/devices/system/cpu/cpu7/online")
    try:
        until(lambda: get("node")["cpus_online"] == 7, "seven CPUs")
        until(lambda: running(job, 2)["batch"]["cpu_scaling"] == 29, "2 of 7 CPUs")
        until(lambda: lines("topology_changed", changes=["lost CPU 7"], threads=7), "the change")
    finally:
        sh("echo 1 >/sys/devices/system/cpu/cpu7/online")


def test_a_limit_that_is_changed_shows_through_the_files_that_are_kept_open():
    configure("interval: 1s")
    job = submit("alice", "-c2 --mem=100", "srun sleep 900")
    running(job, 3)
    name, below = ("memory.max", "/user") if IS_V2 else ("memory.limit_in_bytes", "")
    file = sh(f"find /sys/fs/cgroup -path '*/step_0{below}/{name}'")
    until(lambda: file in sh(f"ls -l /proc/{main_pid()}/fd", check=False), "it to be kept open")
    sh(f"echo {60 * MIB} > {file}")
    until(lambda: running(job, 3)["0"]["mem_allocated_bytes"] == 60 * MIB, "the new limit")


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
        seconds = [float(each["timestamp"][17:-1]) for each in later]
        assert median(second % 10 for second in seconds) < 1
    finally:
        drop_in.unlink()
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


def test_doctor_finds_no_gap_and_a_snapshot_gives_the_same_steps():
    configure("interval: 5s")
    running(submit("alice", "-n3 -c2 --mem=1000", TWO_STEPS), 4)
    assert "Slurm constrains cores" in sh("node-agent doctor")
    sh("cd /root && node-agent snapshot n.tar.gz && mkdir node && tar -C node -xf n.tar.gz")
    figures = "jq -c '[.job, .step, .user, .cpus, .cpu_scaling, .mem_scaling]'"
    live, saved = (
        sh(f"node-agent steps --json {root} | {figures}") for root in ("", "--root /root/node")
    )
    assert (saved, saved.count('"alice"')) == (live, 4)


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


def test_nothing_went_wrong_on_the_way():
    assert lines("internal_error") == []
    assert lines("lines_dropped") == []
    assert [line for line in lines("source_failed") if not line["source"].startswith("step ")] == []
