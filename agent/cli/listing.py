"""What the commands that list jobs or steps have in common."""

import argparse
import sys

from agent.cli import complain
from agent.cli.options import parse_filter
from agent.client import Fields
from agent.errors import AgentError
from agent.formats.words import NO_HUB, ONLY_YOUR_OWN, none_running, whose_jobs


def add_filters(parser: argparse.ArgumentParser, examples: str = "12, 4_1, all of array 4") -> None:
    parser.add_argument(
        "--job",
        metavar="J",
        type=parse_filter,
        help=f"only these: {examples}, or a list with commas",
    )
    parser.add_argument(
        "--user", metavar="U", type=parse_filter, help="only this user's, by name or uid"
    )


def conclude(args: argparse.Namespace, answer: Fields, nouns: str, *, is_empty: bool) -> None:
    """Say why a list of "jobs" or "steps" is empty, or may not be whole."""
    error = answer.get("problem")
    if is_empty and not error:
        print(_why_none(args, answer, nouns), file=sys.stderr if args.json else sys.stdout)
    if is_empty and nouns == "jobs" and answer.get("schedulers") == [] and not args.root:
        complain(NO_HUB)
    if answer["filtered"]:
        complain(whose_jobs(answer) if nouns == "jobs" else ONLY_YOUR_OWN)
    if error:
        raise AgentError(f"{nouns} may be missing: {error}")


def _why_none(args: argparse.Namespace, answer: Fields, nouns: str) -> str:
    which = f"matching {nouns}" if args.job or args.user else nouns
    if args.ended:
        is_of_cluster = getattr(args, "files", None) or answer.get("hub")
        return f"No {which} have ended{'' if is_of_cluster else ' lately'}."
    if answer.get("hub"):
        return f"No {which} are running."
    if answer["running"]:
        return f"No {which}{' of yours' * answer['filtered']}, of {answer['running']} on the node."
    sought, busy = answer.get("looked_for", ()), answer.get("cpus_outside_jobs")
    return none_running(nouns, answer["schedulers"], sought, busy)
