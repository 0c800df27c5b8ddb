"""The `--from` option: the agent's lines in files, in place of a daemon's answer."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from agent.cli import complain
from agent.cli.render.progress import reading_progress
from agent.errors import UsageError
from agent.formats.words import counted

if TYPE_CHECKING:
    from agent.runs.log_files import Tally


def add_from(parser: argparse.ArgumentParser) -> None:
    """The files are `args.files`, which is None without the option."""
    parser.add_argument(
        "--from",
        dest="files",
        metavar="FILE",
        nargs="+",
        action="extend",
        help="read the lines of any nodes, plain or compressed, and not ask the daemon; "
        "- is standard input",
    )


@contextmanager
def reading(args: argparse.Namespace) -> Iterator[tuple["Tally", Callable[[int], None]]]:
    """Shows progress while the block reads the files, and then tells what it could not use."""
    from agent.runs.log_files import BAD_LINES_NAMED, Tally

    if getattr(args, "root", None):
        raise UsageError("--from reads files and --root a node; give only one")
    tally = Tally()
    with reading_progress(args.files) as advance:
        yield tally, advance
    for message in (*tally.file_errors, *tally.first_bad_lines):
        complain(message)
    if idle := tally.files_without_jobs:
        others = len(idle) - BAD_LINES_NAMED
        more = f", or in {counted(others, 'other file')}" if others > 0 else ""
        complain(f"there is no line of a job in {', '.join(idle[:BAD_LINES_NAMED])}{more}")
    if tally.bad_lines:
        complain(f"left out {counted(tally.bad_lines, 'bad line')}")
