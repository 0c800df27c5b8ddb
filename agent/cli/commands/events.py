"""Follow the daemon's lines as they are written, until the daemon stops or you press Ctrl-C.

A follower that falls behind is disconnected.
"""

import argparse
import sys

from agent import client
from agent.cli import options
from agent.cli.query import print_json
from agent.client import Fields
from agent.errors import AgentError, printable
from agent.formats.words import counted, duration, percent, size, step_name

EXAMPLE = "node-agent events --no-samples"

_ENVELOPE = ("timestamp", "level", "event", "schema", "host", "run_id", "seq", "filtered")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the lines as they are")
    parser.add_argument("--no-samples", action="store_true", help="leave out each tick's samples")
    options.add_socket(parser)
    options.add_config(parser)


def run(args: argparse.Namespace) -> int:
    target = "/v1/events?samples=no" if args.no_samples else "/v1/events"
    for line in client.follow(options.socket_path(args), target):
        if args.json:
            print_json([line])
        else:
            print(_as_text(line))
        sys.stdout.flush()
        if line["event"] == "agent_stopped":
            return 0
    raise AgentError("the agent hung up: it was killed, or this follower fell too far behind")


def _as_text(line: Fields) -> str:
    return printable(f"{line['timestamp'][11:19]}Z  {line['event']:<16}  {', '.join(_facts(line))}")


def _facts(line: Fields) -> list[str]:
    event = line["event"]
    if "step_key" in line:
        return _step_facts(line)
    if event == "node_sample":
        cpus = counted(line["cpus_online"], "CPU")
        return [counted(line["steps"], "step"), cpus, f"{percent(line['cpu_used_percent'])} busy"]
    if event == "job_finished":
        return [
            f"{line['job_key']} of {line['user']}",
            str(line["status"]),
            f"after {duration(line['wall_seconds'])}",
        ]
    if event == "topology":
        return [counted(line["sockets"], "socket"), counted(line["gpus"], "GPU")]
    if event in ("topology_changed", "health"):
        return line.get("changes") or line.get("problems") or ["healthy"]
    return [
        f"{key}: {line[key]}"
        for key in line
        if key not in _ENVELOPE and line[key] not in (None, [])
    ]


def _step_facts(step: Fields) -> list[str]:
    owner = step["user"] or step["uid"]
    facts = [step_name(step) + (f" of {owner}" if owner else "")]
    if step["event"] == "step_ended":
        figures = {
            "after {}": (duration, "wall_seconds"),
            "{} of CPU": (duration, "cpu_seconds"),
            "peak {}": (size, "mem_peak_bytes"),
        }
    elif step["event"] == "step_started":
        facts.append(counted(step["cpus"], "CPU"))
        figures = {"{}": (size, "mem_allocated_bytes")}
    else:
        figures = {"{} busy": (percent, "cpu_used_percent"), "{} in use": (size, "mem_used_bytes")}
    facts += (
        form.format(word(step[key]))
        for form, (word, key) in figures.items()
        if step[key] is not None
    )
    return [*facts, counted(step["oom_kills"], "OOM kill")] if step["oom_kills"] else facts
