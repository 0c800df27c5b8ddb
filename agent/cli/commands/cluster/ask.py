"""Query each node's agent, and group identical answers, so that a node that differs stands out.

A node that is unreachable, times out or sends a malformed answer is reported with the cause, and
the exit status is then 1.

`cluster steps` has the columns of `node-agent steps`, and NODES. A range is of its nodes.
"""

import argparse

import msgspec

from agent.cli import complain
from agent.cli.commands.cluster import reach
from agent.cli.options import parse_filter
from agent.cli.query import print_json
from agent.cluster.answers import ANSWERS, summaries
from agent.cluster.outcomes import Outcome
from agent.errors import printable
from agent.formats.by_host import folded
from agent.formats.words import ONLY_YOUR_OWN

EXAMPLE = "node-agent cluster {action} -w 'gpu[001-128]'"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print each node's records, one a line")
    if parser.get_default("action") == "steps":
        parser.add_argument("--job", metavar="J", type=parse_filter, help="only this job")
        parser.add_argument("--user", metavar="U", type=parse_filter, help="only this user's")
    reach.add_hosts(parser)
    reach.add_transport(parser)


def run(args: argparse.Namespace) -> int:
    given = {name: vars(args).get(name) for name in ("job", "user")}
    query = [args.action, "--json", *(f"--{k}={printable(v)}" for k, v in given.items() if v)]
    outcomes = [_checked(each, args.action) for each in reach.ask(args, [query])]
    good = {each.host: each.records for each in outcomes if each.error is None}
    if args.json:
        for each in outcomes:
            records = [{"error": each.error}] if each.error else each.records
            print_json(record | {"host": each.host} for record in records)
    elif args.action == "steps":
        from agent.cli.render.cluster import show_steps

        show_steps(good)
    else:
        for line in folded(summaries(args.action, good).items()):
            print(line)
    notes = ((each.host, ONLY_YOUR_OWN) for each in outcomes if each.note == ONLY_YOUR_OWN)
    errors = ((each.host, each.error) for each in outcomes if each.error)
    for line in folded([*notes, *errors]):
        complain(line)
    is_unhealthy = args.action == "health" and not all(each[0]["healthy"] for each in good.values())
    return 1 if len(good) < len(outcomes) or is_unhealthy else 0


def _checked(outcome: Outcome, action: str) -> Outcome:
    try:
        if outcome.error is None:
            msgspec.convert(outcome.records, ANSWERS[action])
    except msgspec.ValidationError as error:
        return Outcome(outcome.host, error=f"garbled answer: {error}")
    return outcome
