import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.node import tasks
from agent.node.exits import wait_status
from tests.support.procfs import PAGE, TELLS_EXIT_STATUS, stat_line


@given(st.text("()\n \\\x1b[%SRD019é", max_size=15), st.integers(0, 10**9), st.integers(1, 10**5))
def test_no_name_changes_a_figure(name, seconds, threads):
    line = stat_line(5, name, state="D", cpu=seconds, threads=threads, start=7, resident=3 * PAGE)
    assert tasks.parse_stat(line.encode()) == (b"D", 1, False, seconds, threads, 7, 3 * PAGE)
    assert tasks.parse_name(line.encode()) == name


@given(st.binary(max_size=80), st.integers(0, 120))
def test_a_damaged_file_gives_figures_or_a_value_error(junk, place):
    line = stat_line(5, "app").encode()
    data = line[:place] + junk + line[place + len(junk) :]
    assert len(tasks.parse_name(data)) <= 64
    assert min(tasks.parse_memory(data)) >= 0
    assert (tasks.parse_wait_seconds(data) or 0) >= 0
    with suppress(ValueError):
        assert min(tasks.parse_stat(data)[1:]) >= 0


def test_a_kernel_that_counts_no_waits_gives_none():
    assert [tasks.parse_wait_seconds(b"0 0 0\n"), tasks.parse_wait_seconds(b"5 0 1\n")] == [None, 0]


def test_this_machines_files():
    stat, status = (Path(f"/proc/self/{name}").read_bytes() for name in ("stat", "status"))
    assert tasks.parse_stat(stat).parent == os.getppid()
    assert tasks.parse_name(stat) == Path("/proc/self/comm").read_text().strip()
    assert tasks.parse_allowed_cpus(status) == os.sched_getaffinity(0)
    assert 0 < tasks.parse_memory(status).shared_bytes < tasks.parse_stat(stat).resident_bytes


def test_a_pidfd_tells_the_signal_once_the_process_is_reaped():
    with subprocess.Popen(["sleep", "60"]) as child:
        pidfd = os.pidfd_open(child.pid)
        assert wait_status(pidfd) is None
        child.kill()
    assert wait_status(pidfd) == (signal.SIGKILL if TELLS_EXIT_STATUS else None)
    os.close(pidfd)


@pytest.mark.parametrize("text", [b"", b"5 (app) S 1", b"5 app S" + b" 1" * 50])
def test_a_short_stat_is_refused(text):
    with pytest.raises(ValueError, match="24 fields"):
        tasks.parse_stat(text)
