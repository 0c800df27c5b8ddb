"""Errors that a later reading does not show: across restarts, and from the kernel's log."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.collectors.gpus.kernel_log import hardware_xids
from agent.node import kernel
from agent.node.root import Root
from tests.support.gpus import AmdGpu, gpu_job
from tests.support.nodes import write
from tests.support.nvml import ADDRESSES
from tests.support.running import node_agent, pick, until

GPU, OTHER = ADDRESSES[:2]
BOOT_ID = "proc/sys/kernel/random/boot_id"
STARTED = "NVRM: GPU at PCI:0000:17:00: GPU-0"


def xid(number, text="pid=9, name=python, details", slot="0000:17:00"):
    return f"NVRM: Xid (PCI:{slot}): {number}, {text}"


def action(number):
    return xid(154, f"GPU recovery action changed from 0x0 (None) to {number:#x} (Its Name)")


class Site:
    """A node whose daemon can be stopped and started, and its health check."""

    def __init__(self, node, start, config, state):
        self.node, self._start, self._sequence = node, start, 0
        self.file = state / "gpu-faults.json"
        self.config = state.parent / "site.yaml"
        self.config.write_text(f"{config}\nhistory: {{file: {state / 'history.db'}}}")
        self.env = {"FAKE_NVML": str(node.path.parent / "scenario")}
        state.mkdir()
        node.write(BOOT_ID, "first")

    def start(self):
        daemon = self._start(self.node, self.config.read_text(), env=self.env)
        until(lambda: any(gpu["healthy"] is not None for gpu in daemon.get("gpus")["gpus"]))
        return daemon

    def check(self, *flags):
        flags = ("--root", self.node, "--config", self.config, *flags)
        lines = node_agent("health", *flags, env=self.env).stdout.splitlines()
        assert lines
        return [] if lines == ["healthy"] else lines

    def forget(self):
        assert node_agent("gpus", "--forget", "--root", self.node).returncode == 0

    def log(self, *texts, priority=4):
        """In place of what was there, as if the log had wrapped."""
        numbered = enumerate(texts, self._sequence)
        self.node.write("dev/kmsg", "\n".join(f"{priority},{n},5,-;{t}" for n, t in numbered))
        self._sequence += len(texts)

    def wait_until_saved(self, text):
        until(lambda: self.file.exists() and text in self.file.read_text())


@pytest.fixture
def site(node, start, gpu_config, tmp_path):
    return Site(node, start, gpu_config(), tmp_path / "state")


def problems(daemon):
    return daemon.get("health")["problems"]


def wait_until_listening(daemon):
    """Time adds up only under a reader that stays, unlike that of the first check."""
    until(lambda: any(line["gpu_seen_seconds"] for line in daemon.lines("job_sample")))


class TestAnXidThatTheDaemonSaw:
    @pytest.fixture
    def daemon(self, node, nvidia, site):
        self.gpus, self.step = nvidia(2), gpu_job(node, 7, [0]).step(0)
        daemon = site.start()
        wait_until_listening(daemon)
        self.gpus.set("0 field230 1", "sys xid 0 119")
        site.wait_until_saved("reset_asked")
        self.gpus.set()  # a driver that no longer says whether it wants a reset
        return daemon

    def test_outlasts_the_daemon(self, site, daemon):
        daemon.stop()
        (problem,) = site.check()
        assert problem.startswith(f"expected no hardware error on GPU {GPU}, found Xid 119 (")
        assert problems(site.start()) == [problem]

    @pytest.mark.parametrize("remedy", ["reboot", "forget", "reset"])
    def test_is_cleared_while_the_daemon_is_down(self, node, site, daemon, remedy):
        daemon.stop()
        {
            "reboot": lambda: node.write(BOOT_ID, "second"),
            "forget": site.forget,
            "reset": lambda: self.gpus.set("0 field230 0"),
        }[remedy]()
        assert site.check() == []
        daemon = site.start()
        until(lambda: "Xid" not in site.file.read_text())
        assert problems(daemon) == []

    def test_an_old_forget_does_not_count_again(self, node, site, daemon):
        site.forget()
        until(lambda: "Xid" not in site.file.read_text())
        until(lambda: daemon.get("gpus")["gpus"][0]["healthy"])  # by a new reader
        self.gpus.set("sys xid 0 79")
        site.wait_until_saved("Xid 79")
        (node.path / "run/node-agent-steps/gpus-forgotten").touch()
        daemon.ticks()
        daemon.stop()
        assert "Xid 79" in problems(site.start())[0]

    def test_the_check_sees_a_reset_before_the_daemon_does(self, site, daemon):
        assert len(site.check("--socket", daemon.socket)) == 1
        self.step.finish()
        until(lambda: daemon.get("gpus")["mode"] == "idle")
        self.gpus.set("0 field230 0")
        assert site.check("--socket", daemon.socket) == []
        assert any("Xid 119" in problem for problem in problems(daemon))

    def test_outlasts_a_reload_that_turns_the_reading_off_and_on(self, site, daemon, gpu_config):
        config = site.config.read_text()
        daemon.reload(config.replace(gpu_config(), gpu_config(enabled="false")))
        assert problems(daemon) == []
        daemon.reload(config)
        assert "Xid 119" in problems(daemon)[0]


def test_an_amd_error_that_comes_while_the_daemon_is_down_is_new(node, site):
    counts = AmdGpu(node, 0).path / "ras/aca_umc"
    write(counts, "ue: 1\nce: 0")
    daemon = site.start()
    site.wait_until_saved("umc")
    daemon.stop()
    write(counts, "ue: 2\nce: 0")
    expected = [f"expected no hardware error on GPU {GPU}, found 1 new uncorrected error"]
    assert site.check() == expected
    daemon = site.start()
    assert problems(daemon) == expected
    site.forget()
    until(lambda: "new uncorrected" not in site.file.read_text())
    daemon.stop()
    assert site.check() == []


@pytest.mark.parametrize("text", ["", '{"version": 2}', '{"errors": []}'])
def test_a_damaged_file_is_named_and_then_replaced(nvidia, site, text):
    nvidia(1)
    site.file.write_text(text)
    (problem,) = site.check()
    assert problem.startswith(f"cannot read the GPUs' past errors: {site.file}: ")
    daemon = site.start()
    assert str(site.file) in daemon.wait_for("source_failed", source="gpu_faults")["error"]
    daemon.wait_for("source_recovered", source="gpu_faults")
    assert site.check() == []


def test_while_the_file_cannot_be_written_the_check_asks_the_daemon(node, nvidia, site):
    gpus = nvidia(1)
    gpu_job(node, 7, [0]).step(0)
    daemon = site.start()
    wait_until_listening(daemon)
    site.file.mkdir()
    gpus.set("sys xid 0 79")
    assert "cannot write" in daemon.wait_for("source_failed", source="gpu_faults")["error"]
    assert "Xid 79" in site.check("--socket", daemon.socket)[-1]
    site.file.rmdir()
    site.wait_until_saved("Xid 79")


def test_a_command_writes_no_file_and_nor_does_a_daemon_with_nothing_to_keep(nvidia, site):
    nvidia(1)
    site.start().ticks()
    site.log(xid(79))
    assert site.check()
    assert not site.file.exists()


class TestTheKernelsLog:
    @pytest.fixture(autouse=True)
    def gpus(self, nvidia):
        return nvidia(2)

    def test_an_xid_on_an_idle_node_fails_the_check_until_it_is_forgotten(self, site):
        site.log(xid(13), xid(95, slot="0000:31:00 GPU-I:05"))
        (problem,) = site.check()
        assert problem.startswith(f"expected no hardware error on GPU {OTHER}, found Xid 95 (")
        site.forget()
        assert site.check() == []
        site.log(xid(48))
        assert ["Xid 48" in problem for problem in site.check()] == [True]

    def test_forgetting_covers_an_xid_that_no_check_has_seen(self, site):
        site.log(xid(79))
        site.forget()
        assert site.check() == problems(site.start()) == []

    def test_the_check_passes_it_on_to_a_daemon_that_cannot_read_the_log(self, node, site):
        site.log(xid(79))
        expected = site.check()
        os.unlink(node.path / "dev/kmsg")
        daemon = site.start()
        assert site.check() == problems(daemon) == expected != []
        assert pick(daemon.wait_for("gpu_error"), "address", "xid", "jobs") == (GPU, 79, [])
        site.wait_until_saved("Xid 79")
        daemon.stop()
        assert site.start().lines("gpu_error") == []

    def test_a_reboot_clears_what_a_check_saved_and_what_was_forgotten(self, node, site):
        site.log("filler", xid(79))
        assert site.check()
        site.forget()
        node.write(BOOT_ID, "second"), node.write("dev/kmsg", f"4,0,5,-;{xid(48)}")
        assert ["Xid 48" in problem for problem in site.check()] == [True]

    @pytest.mark.parametrize(
        ("log", "now", "is_healthy"),
        [
            ([STARTED, xid(95), action(1)], "field230 0", True),
            ([STARTED, xid(119), action(1), xid(119)], "field230 0", True),
            ([STARTED, xid(95), action(1), STARTED, xid(31)], "field230 0", True),
            ([STARTED, xid(48), xid(63)], "rows 0 1 0 0", True),
            ([STARTED, xid(48), xid(63)], "rows 0 1 1 0", False),
            ([STARTED, xid(48), xid(63)], "rows !3", False),
            ([STARTED, xid(95)], "field230 0", False),
            ([STARTED, xid(74), action(3)], "field230 0", False),
            ([STARTED, xid(95), action(1), STARTED, xid(74)], "field230 0", False),
        ],
    )
    def test_only_a_reset_that_is_certain_clears_it(self, gpus, site, log, now, is_healthy):
        site.log(*log), gpus.set(f"0 {now}")
        assert (site.check() == []) == is_healthy

    def test_it_counts_though_the_library_hangs(self, gpus, site, gpu_config):
        site.config.write_text(gpu_config(timeout=1))
        site.log(xid(119)), gpus.set("sys init hang")
        assert any("Xid 119" in problem for problem in site.check())

    def test_no_process_can_put_one_there(self, site):
        site.log(xid(79), priority=12)
        assert site.check() == []
        site.log(f"audit: name={xid(79)}", xid(13, xid(79)))
        assert site.check() == []

    @pytest.mark.parametrize("text", ["", json.dumps({"boot_id": "first", "xids": [3]})])
    def test_a_damaged_copy_is_made_anew(self, node, site, text):
        node.write("run/node-agent-steps/gpus-xids", text), site.log(xid(79))
        expected = site.check()
        site.log("nothing")
        assert site.check() == expected != []


def test_the_real_log_is_read_to_its_end_without_waiting_for_more(node):
    (node.path / "dev").mkdir(exist_ok=True)
    os.mkfifo(node.path / "dev/kmsg")
    root = Root(str(node.path))
    root.is_real = True
    with open(node.path / "dev/kmsg", "r+b", buffering=0) as device:
        device.write(b"6,41,5,-,caller=T1;one; two\n SUBSYSTEM=pci\n")
        assert list(kernel.log(root)) == [(41, "one; two")]


@given(st.lists(st.tuples(st.integers(0, 191), st.from_regex(r"[ -~]*", fullmatch=True))))
def test_the_kernels_own_records_are_read_back(records):
    text = "".join(f"{level},{n},7,-;{line}\n" for n, (level, line) in enumerate(records))
    own = [(n, line) for n, (level, line) in enumerate(records) if level < 8]
    assert list(kernel.parse_log(text)) == own


@given(st.lists(st.tuples(st.sampled_from([13, 48, 63, 79, 154]), st.text(max_size=30))))
def test_whatever_follows_an_xid_the_last_of_the_hardwares_is_found(xids):
    log = [kernel.LogRecord(n, xid(*each)) for n, each in enumerate(xids)]
    last = [(GPU, number, n) for n, (number, _) in enumerate(xids) if number in (48, 79)][-1:]
    assert [(each.address, each.number, each.sequence) for each in hardware_xids(log)] == last
