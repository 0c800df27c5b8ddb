"""Query each node's agent, and group identical answers, so that a node that differs stands out.

A node that is unreachable, times out or sends a malformed answer is reported with the cause, and
the exit status is then 1.

`cluster steps` has the columns of `node-agent steps`, and NODES. A range is of its nodes.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterable

import msgspec

from agent.cli import complain
from agent.cli.commands.cluster import reach
from agent.cli.query import print_json
from agent.cluster.answers import ANSWERS, Step, folded, summaries
from agent.cluster.outcomes import Outcome
from agent.errors import printable
from agent.formats import hostlist
from agent.formats.words import (
    CLAMPED,
    ONLY_YOUR_OWN,
    memory_share,
    number,
    percent,
    ran_out_of_memory,
    size,
    step_name,
)

EXAMPLE = "node-agent cluster {action} -w 'gpu[001-128]'"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print each node's records, one a line")
    if parser.get_default("action") == "steps":
        parser.add_argument("--job", metavar="J", help="only this job")
        parser.add_argument("--user", metavar="U", help="only this user's")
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
        _print_steps(good)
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


def _print_steps(good: dict[str, list[dict[str, object]]]) -> None:
    from agent.cli.render.display import Heading, show, table

    groups: dict[tuple[str, ...], list[tuple[str, Step]]] = defaultdict(list)
    for host, records in good.items():
        for step in msgspec.convert(records, list[Step]):
            name = step_name(msgspec.structs.asdict(step))
            given = (
                number(step.cpus),
                percent(step.cpu_scaling, step.cpu_clamped),
                size(step.mem_allocated_bytes),
                memory_share(msgspec.structs.asdict(step)),
            )
            groups[(name, step.user or step.uid or "-", *given)].append((host, step))

    def row(key: tuple[str, ...]) -> list[str]:
        (name, user, cpus, cpu_share, memory, mem_share), members = key, groups[key]
        nodes = hostlist.fold(hostlist.in_order(host for host, _ in members))
        busy = _range_text(percent, (step.cpu_used_percent for _, step in members))
        used = _range_text(size, (step.mem_used_bytes for _, step in members))
        return [name, nodes, user, cpus, cpu_share, busy, memory, mem_share, used]

    if groups:
        headings = (
            Heading("STEP", left=True),
            *(Heading(title, left=True, is_name=True) for title in ("NODES", "USER")),
            *(Heading("CPUS"), Heading("CPU SHARE", spare=3), Heading("BUSY")),
            *(Heading("MEMORY", spare=1), Heading("MEM SHARE", spare=4), Heading("USED", spare=2)),
        )
        in_order = sorted(groups, key=lambda key: (hostlist.natural(key[0]), -len(groups[key])))
        show(grid := table(headings, map(row, in_order)))
        if any("*" in str(cell) for column in grid.columns[3:] for cell in column.cells):
            print(CLAMPED)
    killed = (
        (host, ran_out_of_memory(key[0], step.oom_kills))
        for key, members in groups.items()
        for host, step in members
        if step.oom_kills
    )
    idle = ((host, "no steps") for host, records in good.items() if not records)
    for line in (*folded(killed), *folded(idle)):
        print(line)


def _range_text(
    format_figure: Callable[[float | None], str], figures: Iterable[float | None]
) -> str:
    """The range of the known figures, as ``lowest-highest``, or one value if the two are equal."""
    known = [figure for figure in figures if figure is not None]
    return "-".join(dict.fromkeys(format_figure(end(known, default=None)) for end in (min, max)))
