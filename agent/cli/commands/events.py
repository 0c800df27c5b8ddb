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
from agent.formats.words import counted, duration, outcome, percent, size, step_name

EXAMPLE = "node-agent events --no-samples"

_JOB_AND_STEP_EVENTS = {
    f"{unit}_{what}" for unit in ("job", "step") for what in ("started", "sample", "ended")
}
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
    if event in _JOB_AND_STEP_EVENTS:
        return _job_or_step_facts(line)
    if event == "node_sample":
        cpus = counted(line["cpus_online"], "CPU")
        return [counted(line["steps"], "step"), cpus, f"{percent(line['cpu_used_percent'])} busy"]
    if event == "job_finished":
        return [
            f"{line['job_key']} of {line['user']}",
            str(line["status"]),
            f"after {duration(line['wall_seconds'])}",
        ]
    if event == "job_finding":
        return [step_name(line), f"{line['rule']}: {line['text']}"]
    if event == "topology":
        return [counted(line["sockets"], "socket"), counted(line["gpus"], "GPU")]
    if event in ("topology_changed", "health"):
        return line.get("changes") or line.get("problems") or ["healthy"]
    return [
        f"{key}: {line[key]}"
        for key in line
        if key not in _ENVELOPE and line[key] not in (None, [])
    ]


def _job_or_step_facts(line: Fields) -> list[str]:
    owner = line["user"] or line["uid"]
    facts = [step_name(line) + (f" of {owner}" if owner else "")]
    if line["event"] == "job_ended" and (how := outcome(line)):
        facts.append(how)
    if line["event"].endswith("_ended"):
        figures = {
            "after {}": (duration, "wall_seconds"),
            "{} of CPU": (duration, "cpu_seconds"),
            "peak {}": (size, "mem_peak_bytes"),
        }
    elif line["event"].endswith("_started"):
        facts.append(counted(line["cpus"], "CPU"))
        figures = {"{}": (size, "mem_allocated_bytes")}
    else:
        figures = {"{} busy": (percent, "cpu_used_percent"), "{} in use": (size, "mem_used_bytes")}
    facts += (
        form.format(word(line[key]))
        for form, (word, key) in figures.items()
        if line[key] is not None
    )
    return [*facts, counted(line["oom_kills"], "OOM kill")] if line["oom_kills"] else facts
