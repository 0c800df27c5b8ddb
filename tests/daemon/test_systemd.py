"""What the daemon tells systemd, on a socket of the test's own."""

import signal
import socket
from contextlib import suppress

import pytest

from tests.support.running import (
    until,
)
from tests.support.shared import PROJECT


def test_systemd_hears_of_readiness_reloads_and_the_stop(node, start, short_path):
    heard = []

    def hears(word):
        with suppress(BlockingIOError):
            while True:
                heard.append(systemd.recv(4096).decode())
        return any(word in message for message in heard)

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as systemd:
        systemd.bind(str(short_path / "notify"))
        env = {"NOTIFY_SOCKET": str(short_path / "notify"), "WATCHDOG_USEC": "600000"}
        daemon = start(node, env=env, wait=False)
        until(lambda: hears("READY=1"))
        assert daemon.get("node")["cpus_online"] == 16
        until(lambda: hears("WATCHDOG=1"))
        heard.clear()
        daemon.process.send_signal(signal.SIGHUP)
        until(lambda: hears("READY=1"))
        assert hears("RELOADING=1\nMONOTONIC_USEC=")
        daemon.stop()
        assert hears("STOPPING=1")


def test_once_sampling_has_died_the_watchdog_goes_unfed_and_health_fails(
    node, start, short_path, tmp_path
):
    # Every tick but the first waits for ever, while the loop and the socket go on.
    (tmp_path / "sitecustomize.py").write_text(
        "import asyncio\n"
        "from agent.monitor import monitor\n"
        "monitor.STALE_MARGIN_SECONDS = 0.2\n"
        "first = [monitor.Monitor.tick]\n"
        "tick = lambda *a, **k: first.pop()(*a, **k) if first else asyncio.Future()\n"
        "monitor.Monitor.tick = tick\n"
    )
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as systemd:
        systemd.bind(str(short_path / "notify"))
        env = {"NOTIFY_SOCKET": str(short_path / "notify"), "WATCHDOG_USEC": "300000"}
        daemon = start(node, env=env | {"PYTHONPATH": f"{tmp_path}:{PROJECT}"})
        until(lambda: daemon.get("status")["sample_age_seconds"] > 0.5)
        with suppress(BlockingIOError):
            while systemd.recv(4096):
                pass
        until(lambda: daemon.get("status")["sample_age_seconds"] > 1.5)
        with pytest.raises(BlockingIOError):
            systemd.recv(4096)
    assert daemon.get("health")["problems"] == [
        "cannot sample the node every 0.1s: sampling has stopped"
    ]
