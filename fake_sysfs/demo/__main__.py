"""usage: python -m fake_sysfs.demo ROOT SOCKET LINES [FLAG of `node-agent run`...]"""

import json
import os
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from agent import client
from agent.cli import complain
from agent.errors import AgentError, NoAgentError, UsageError, cause
from fake_sysfs.demo import screen
from fake_sysfs.demo.node import MovingNode
from fake_sysfs.demo.programs import COMMAND, output_of, running, wait_for
from fake_sysfs.demo.recording import copy_as_recent

BUNDLED = Path(__file__).parents[1] / "gpu-node"
MOVE_SECONDS = 0.25

HAS_HUB = sys.version_info >= (3, 11)
AGENT_SETTINGS = {"interval": "5s", "hub": {"interval": "5s"}, "processes": {"max_cpu_percent": 3}}
HUB_SETTINGS = {"sacct": False, "listen": "127.0.0.1:0", "web": {"listen": "127.0.0.1:0"}}


def run(root: Path, socket: str, lines: Path, flags: list[str], stack: ExitStack) -> int:
    with suppress(NoAgentError):  # before its file of lines is emptied
        raise UsageError(f"{socket}: process {client.daemon_pid(socket)} is already running there")
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="node-agent-")))
    recording = directory / "lab-jobs.jsonl"
    example = copy_as_recent(recording, time.time())
    if HAS_HUB:
        start_hub(directory, recording, stack)
    node = MovingNode(root, directory / "root") if root.resolve() == BUNDLED.resolve() else None
    config = {**AGENT_SETTINGS, "history": {"file": str(directory / "history.db")}}
    (directory / "agent.yaml").write_text(json.dumps(config))
    own = ["--config", str(directory / "agent.yaml"), "--root", str(node.root if node else root)]
    output = stack.enter_context(lines.open("wb")) if sys.stdout.isatty() else None
    daemon = stack.enter_context(running("run", *own, "--socket", socket, *flags, output=output))
    if wait_for(daemon, socket, "/v1/topology"):
        if output:
            print(*screen.node(socket, is_made_up=bool(node)), sep="\n")
        link = output_of("web", example, "--socket", socket).strip() if HAS_HUB else None
        last = f"The JSON lines go to {lines}. " * bool(output) + "Ctrl-C stops it all."
        print(*screen.hints(socket, example, recording, link), last, sep="\n", file=sys.stderr)
    while daemon.poll() is None:
        time.sleep(MOVE_SECONDS)
        if node:
            node.move(time.time())
    return daemon.returncode


def start_hub(directory: Path, recording: Path, stack: ExitStack) -> None:
    """The daemon will be its login node, and so pass on questions about any job."""
    (directory / "hub.yaml").write_text(json.dumps(HUB_SETTINGS))
    flags = ("--state", str(directory / "hub"), "--config", str(directory / "hub.yaml"))
    log = directory / "hub.log"
    hub = running("hub", "run", *flags, output=stack.enter_context(log.open("wb")))
    if not wait_for(stack.enter_context(hub), directory / "hub/hub.sock", "/v1/hub"):
        raise AgentError(f"the hub has stopped: {log.read_text().strip()}")
    output_of("hub", "import", *flags, recording)
    output_of("hub", "join", *flags, "--login", "--into", directory)


def main(root: str, socket: str, lines: str, *flags: str) -> int:
    if any(flag.startswith(("--once", "--config", "--help", "-h")) for flag in flags):
        os.execv(COMMAND[0], [*COMMAND, "run", "--root", root, "--socket", socket, *flags])
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        try:
            return run(Path(root), socket, Path(lines), list(flags), stack)
        except AgentError as error:
            complain(error)
            return error.exit_status
        except OSError as error:
            complain(f"{error.filename}: {cause(error)}")
        return 1
    return 0


sys.exit(main(*sys.argv[1:]))
