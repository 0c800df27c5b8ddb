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
from agent.errors import AgentError, cause, printable
from agent.formats.words import CLAMPED, counted, memory_share, percent, size, step_name
from fake_sysfs.demo.node import MovingNode
from fake_sysfs.demo.programs import COMMAND, output_of, running, wait_for
from fake_sysfs.demo.recording import copy_as_recent

BUNDLED = Path(__file__).parents[1] / "gpu-node"
MOVE_SECONDS = 0.25
MAX_STEPS = 12

HAS_HUB = sys.version_info >= (3, 11)
AGENT_SETTINGS = {"interval": "5s", "hub": {"interval": "5s"}, "processes": {"max_cpu_percent": 3}}
HUB_SETTINGS = {"sacct": False, "listen": "127.0.0.1:0", "web": {"listen": "127.0.0.1:0"}}


def run(root: Path, socket: str, lines: Path, flags: list[str], stack: ExitStack) -> int:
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
            print(describe(socket, is_made_up=bool(node)))
        hints = [*what_to_try(socket, example, recording), "Ctrl-C stops it all."]
        where = [f"The JSON lines go to {lines}."] if output else []
        print("\n".join([*hints[:-1], " ".join(where + hints[-1:])]), file=sys.stderr)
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


def describe(socket: str, *, is_made_up: bool) -> str:
    status, steps = (client.ask(socket, f"/v1/{route}") for route in ("status", "steps"))
    topology = status["topology"]
    memory = size(status["node"]["mem_total_bytes"])
    hardware = (counted(topology[f"{noun}s"], noun) for noun in ("socket", "core"))
    text = [
        f"\n{status['host']}{', a made-up node,' * is_made_up} has {', '.join(hardware)}, "
        f"{counted(topology['gpus'], 'GPU')} and {memory} of memory.",
        "",
    ]
    if not steps["steps"]:
        return "\n".join([*text, "No job step is running on it.\n"])
    rows = [("STEP", "USER", "CPU SCALING", "MEMORY SCALING")] + [
        (
            step_name(step),
            step["user"] or "-",
            percent(step["cpu_scaling"], step["cpu_clamped"]),
            memory_share(step),
        )
        for step in steps["steps"][:MAX_STEPS]
    ]
    text += (
        printable(f"  {step:<18} {user:<8} {cpu:>11}  {mem:>14}") for step, user, cpu, mem in rows
    )
    clamped = [f"  {CLAMPED}"] * any("*" in row[2] + row[3] for row in rows)
    return "\n".join([*text, *clamped, ""])


def what_to_try(socket: str, example: str, recording: Path) -> list[str]:
    command = os.path.relpath(Path(sys.executable).with_name("node-agent"))
    report, steps = f"report {example} --socket {socket}", f"steps --socket {socket}"
    if HAS_HUB:
        link = output_of("web", example, "--socket", socket).strip()
        text = ["Open this link, which works once and for two minutes:", f"  {link}"]
        text.append("The jobs of the cluster lab-recording were recorded on real Slurm, in a lab.")
        tries = {
            report: "a job's advice",
            steps: "each step's use now",
            f"web --socket {socket}": "a new link",
        }
    else:
        text = ["The hub and its pages need Python 3.11. The job below was recorded in a lab."]
        report = f"report {example} --from {recording}"
        tries = {
            report: "its advice",
            f"{report} --html >job.html": "its page",
            steps: "each step's use now",
        }
    width = max(map(len, tries))
    listed = (f"  {command} {each:<{width}}  # {purpose}" for each, purpose in tries.items())
    return [*text, "", "In another terminal, try:", *listed, ""]


def main(root: str, socket: str, lines: str, *flags: str) -> int:
    if any(flag.startswith(("--once", "--config", "--help", "-h")) for flag in flags):
        os.execv(COMMAND[0], [*COMMAND, "run", "--root", root, "--socket", socket, *flags])
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        try:
            return run(Path(root), socket, Path(lines), list(flags), stack)
        except AgentError as error:
            complain(error)
        except OSError as error:
            complain(f"{error.filename}: {cause(error)}")
        return 1
    return 0


sys.exit(main(*sys.argv[1:]))
