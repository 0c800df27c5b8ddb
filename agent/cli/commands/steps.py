"""List the job steps on the node.

SHARE is the scaling percentage: how much of the node's CPUs or memory the step was given.
BUSY is how much of its CPUs it has used since the last sample. A dash is an unknown figure.
"""

import argparse
import sys

from agent.cli import complain, options
from agent.cli.query import ask, print_json
from agent.client import Fields
from agent.errors import AgentError, UsageError
from agent.formats.words import ONLY_YOUR_OWN, no_steps

EXAMPLE = "node-agent steps --user alice"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--job", metavar="J", help="only these: 12, 12.0, 4_1, or a list with commas"
    )
    parser.add_argument("--user", metavar="U", help="only this user's, by name or uid")
    parser.add_argument(
        "--ended", action="store_true", help="the steps that ended lately, oldest first"
    )
    options.add_query(parser)


def run(args: argparse.Namespace) -> int:
    if args.ended and args.root:
        raise UsageError("only the daemon remembers ended steps; leave out --root")
    answer = ask(args, "ended" if args.ended else "steps", job=args.job, user=args.user)
    steps, error = answer["steps"], answer.get("problem")
    if args.json:
        print_json({"host": answer["host"], **step} for step in steps)
    elif steps:
        from agent.cli.render.views import show_ended, show_steps

        (show_ended if args.ended else show_steps)(steps)
    if not steps and not error:
        print(_why_none(args, answer), file=sys.stderr if args.json else sys.stdout)
    if answer["filtered"]:
        complain(ONLY_YOUR_OWN)
    if error:
        raise AgentError(f"steps may be missing: {error}")
    return 0


def _why_none(args: argparse.Namespace, answer: Fields) -> str:
    which = "matching steps" if args.job or args.user else "steps"
    if args.ended:
        return f"No {which} have ended lately."
    if answer["running"]:
        return f"No {which}{' of yours' * answer['filtered']}, of {answer['running']} on the node."
    return no_steps(answer["schedulers"])
