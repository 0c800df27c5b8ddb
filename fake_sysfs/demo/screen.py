"""The lines that `make run` prints for a person."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from agent import client
from agent.errors import printable
from agent.formats.words import UNKNOWN, counted, memory_share, percent, size, step_name

MAX_STEPS = 12

_ROW = "  {:<18} {:<8} {:>11}  {:>14}"


def node(socket: str, *, is_made_up: bool) -> Iterator[str]:
    status, steps = client.ask(socket, "/v1/status"), client.ask(socket, "/v1/steps")["steps"]
    counts = (
        counted(status["topology"][f"{noun.lower()}s"], noun)
        for noun in ("socket", "core", "thread", "GPU")
    )
    name = f"{status['host']}{', a made-up node,' * is_made_up}"
    memory = size(status["node"]["mem_total_bytes"])
    yield f"\n{printable(name)} has {', '.join(counts)} and {memory} of memory.\n"
    if not steps:
        yield "No job step is running on it.\n"
        return
    yield _ROW.format("STEP", "USER", "CPU SCALING", "MEMORY SCALING")
    for step in steps[:MAX_STEPS]:
        shares = percent(step["cpu_scaling"], step["cpu_clamped"]), memory_share(step)
        yield printable(_ROW.format(step_name(step), step["user"] or UNKNOWN, *shares))
    if len(steps) > MAX_STEPS:
        yield f"  and {counted(len(steps) - MAX_STEPS, 'other step')}"
    yield "\nScaling is a step's share of the node's threads or memory; * is clamped to a bound.\n"


def hints(socket: str, job: str, recording: Path, link: str | None) -> Iterator[str]:
    """There is no `link` if there is no hub."""
    report = f"report {job} --socket {socket}" if link else f"report {job} --from {recording}"
    tries = {report: "a job's advice", f"steps --socket {socket}": "each step's use now"}
    if link:
        yield f"Open this link, which works once and for two minutes:\n  {link}"
        tries[f"web --socket {socket}"] = "a new link, if that is spent"
    else:
        yield "The hub and its pages need Python 3.11 or later."
        tries[f"{report} --html >job.html"] = "the job's page"
    yield "The jobs of the cluster lab-recording were recorded on real Slurm, in a lab.\n"
    yield "In another terminal, try:"
    command = os.path.relpath(Path(sys.executable).with_name("node-agent"))
    for arguments, purpose in tries.items():
        yield f"  {command} {arguments:<{max(map(len, tries))}}  # {purpose}"
    yield ""
