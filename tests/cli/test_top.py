import asyncio
import fcntl
import os
import re
import struct
import termios
from contextlib import suppress

from agent.cli.render.top import frame_of
from agent.config import Config
from agent.monitor.monitor import Monitor
from tests.support.nodes import GIB
from tests.support.running import COMMAND, ENV, plain, serving, until


def frame(node, work=lambda: None, width=80):
    async def sample():
        monitor = Monitor(Config(root=str(node.path)))
        await monitor.probe()
        await monitor.tick()
        work()
        await monitor.once()
        return frame_of(monitor.snapshot(), width)

    return asyncio.run(sample())


def test_the_map_shows_who_holds_each_cpu(node):
    node.processors(2, 2, 2)
    for job, cpus in {7: "0-1,4", 8: "2", 9: "2-3"}.items():
        node.job(job, cpus=cpus).step(0)
    assert [line.plain for line in frame(node).head[2:4]] == ["socket 0  AAA·", "socket 1  +C··"]
    node.job(10).step(0)
    assert frame(node).head[2].plain == "socket 0  AAA?"


def test_oom_kills_and_idle_steps_come_first_and_a_working_jobs_batch_step_is_not_idle(node):
    working, idle = node.job(7, cpus="0-7", mem_mb=8192), node.job(8, cpus="8", mem_mb=4096)
    busy = working.step(0, used=4 * GIB)
    for job in (working, idle):
        job.step("batch")
        job.step("extern")
    node.job(9, cpus="9").step(0, oom_kills=2)
    rows = [row.plain for row in frame(node, lambda: busy.set(cpu_seconds=1000)).rows]
    names = [row.split()[1] for row in rows]
    assert names == ["9.0", "8.batch", "7.0", "7.batch", "7.extern", "8.extern"]
    assert [re.findall(r"OOM 2|IDLE", row) for row in rows] == [["OOM 2"], ["IDLE"], [], [], [], []]
    cpu_bar, memory_bar = re.findall(r"[█░]+", rows[2])
    assert set(cpu_bar) == {"█"}
    assert memory_bar.count("█") == len(memory_bar) // 2


def test_500_steps_with_long_names_fit_80_by_24(node):
    node.job(10**19, cpus="0", mem_mb=1023).steps(500, oom_kills=10)
    lines = frame(node).page(490, 24).plain.splitlines()
    assert max(map(len, lines)) <= 80
    assert len(frame(node).page(0, 24).plain.splitlines()) == 24
    assert lines[-1].endswith("491-500 of 500")


def test_on_a_terminal_it_scrolls_has_no_colour_if_asked_and_quits_cleanly(node):
    def shows(words):
        with suppress(BlockingIOError):
            written.extend(os.read(screen, 65536))
        return words in plain(written.decode(errors="replace"))

    node.job(7, cpus="0").steps(50, oom_kills=1)
    screen, terminal = os.openpty()
    os.set_blocking(screen, False)
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    modes, written = termios.tcgetattr(terminal), bytearray()
    env = {
        "PYTHONPATH": ENV["PYTHONPATH"],
        "TERM": "xterm-256color",
        "NO_COLOR": "1",
        "PYTHONUTF8": "1",
    }
    argv = [*COMMAND, "top", "--root", node, "--config", os.devnull]
    with serving(argv, env=env, stdin=terminal, stdout=terminal, stderr=terminal) as top:
        until(lambda: shows("1-18 of 50"))
        os.write(screen, b"\x1b[6~j")
        until(lambda: shows("22-39 of 50"))
        os.write(screen, b"q")
        until(lambda: shows("") and top.poll() is not None)
    assert (top.returncode, termios.tcgetattr(terminal)) == (0, modes)
    assert not re.search(rb"\x1b\[[0-9;]*[349][0-7]m", written)
    os.close(screen)
    os.close(terminal)


def test_a_job_of_short_steps_is_not_idle_nor_is_one_that_is_suspended(node):
    busy = node.job(7, cpus="0").set(cpu_seconds=1)
    busy.step("batch")
    node.job(8, cpus="0").set(cpu_seconds=1, frozen=True).step("batch").set(frozen=True)
    shown = frame(node, lambda: busy.set(cpu_seconds=117))
    assert [re.findall(r"IDLE|SUSP", row.plain) for row in shown.rows] == [[], ["SUSP"]]
    assert shown.head[2].plain.split()[1].startswith("A·")
