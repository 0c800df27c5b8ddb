"""Send the daemon SIGHUP, and wait until it has accepted or rejected its config.

If the config is rejected, this prints the reason and exits with 2; the daemon keeps the old config.
"""

import argparse
import os
import signal
import time

from agent import client
from agent.cli import options
from agent.errors import AgentError, UsageError, cause

EXAMPLE = "node-agent reload"

_WAIT_SECONDS = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_socket(parser)
    options.add_config(parser)


def run(args: argparse.Namespace) -> int:
    path = options.socket_path(args)
    before = client.of_an_agent(client.ask(path, "/v1/status"))["daemon"]["reloads"]
    if (pid := client.daemon_pid(path)) <= 0:
        raise AgentError(f"the agent at {path} runs in another PID namespace")
    try:
        os.kill(pid, signal.SIGHUP)
    except OSError as error:
        raise AgentError(f"cannot signal the agent (pid {pid}): {cause(error)}") from None
    deadline = time.monotonic() + _WAIT_SECONDS
    while (daemon := client.ask(path, "/v1/status")["daemon"])["reloads"] == before:
        if time.monotonic() > deadline:
            raise AgentError(f"the agent did not finish its reload in {_WAIT_SECONDS} s")
        time.sleep(0.05)
    if daemon["config_error"]:
        raise UsageError(f"{daemon['config_error']}; the running config stays in force")
    return 0
