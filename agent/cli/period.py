"""The flags that choose the runs of a sum or of a listing."""

import argparse
import time

from agent.cli import options
from agent.errors import UsageError, quoted
from agent.formats.times import parse_month, parse_time
from agent.runs.periods import Period


def add_period(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--since",
        metavar="TIME",
        type=options.checked(_past_time),
        help="the period's start: so long ago, such as 2h or 7d, or a date such as 2026-12-01",
    )
    parser.add_argument(
        "--until",
        metavar="TIME",
        type=options.checked(lambda text: parse_time(text, time.time())),
        help="its end, which is no part of it: for all of December, 2027-01-01",
    )
    parser.add_argument(
        "--month",
        metavar="YYYY-MM",
        type=options.checked(_past_month),
        help="in place of those two, in local time",
    )


def add_groups(parser: argparse.ArgumentParser) -> None:
    for name in ("account", "partition", "cluster"):
        parser.add_argument(
            f"--{name}",
            metavar=name[0].upper(),
            type=options.parse_filter,
            help=f"only this {name}'s; - is the jobs with none",
        )


def period_of(args: argparse.Namespace) -> Period:
    given = {edge: time for edge in Period._fields if (time := getattr(args, edge)) is not None}
    if args.month and given:
        raise UsageError("--month cannot go with --since or --until")
    period = Period(*args.month) if args.month else Period(**given)
    if period.since >= period.until:
        raise UsageError("--until must be later than --since")
    return period


def _past_time(text: str) -> float:
    now = time.time()
    if (since := parse_time(text, now)) > now:
        raise ValueError(f"{quoted(text)} is in the future")
    return since


def _past_month(text: str) -> tuple[float, float]:
    if (month := parse_month(text))[0] > time.time():
        raise ValueError(f"{quoted(text)} is in the future")
    return month
