"""Read LSF's accounting files, and print each finished job as a JSON line or an APEL record.

A bad record is reported and the rest go on; the exit status is then 1.
"""

import argparse
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

from agent.cli import complain, options
from agent.cli.render.progress import progress
from agent.errors import AgentError, UsageError, cause, printable
from agent.formats.lines import Lines
from agent.formats.words import counted
from agent.lsf import apel
from agent.lsf.framing import Framer, Piece
from agent.lsf.jobs import Accounting, parse_job
from agent.records import JobFinished
from agent.runtime.files import unzipped

EXAMPLE = "node-agent lsf parse lsb.acct.1.gz lsb.acct --site MY-SITE --format apel --mpi"

_Batches = Iterator[list[JobFinished]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=["parse"])
    add(
        "files",
        metavar="FILE",
        nargs="+",
        help="an lsb.acct, plain or gzipped; - is standard input",
    )
    add("--site", metavar="S", help="the site's name, which APEL needs (default lsf.site)")
    add("--machine", metavar="M", help="the cluster's name (default lsf.machine)")
    add("--mpi", action="store_true", help="give APEL the counts of slots and nodes, and not 0")
    add("--scale-host-factor", action="store_true", help="multiply times by the host's CPU factor")
    add("--format", choices=["json", "apel"], type=str.lower, help="(default json)")
    add("--outgoing", metavar="DIR", help="put APEL messages in this queue, for SSM to send")
    add(
        "--service-level",
        metavar="TYPE=N",
        type=options.checked(apel.parse_service_level),
        help="for APEL, such as hepscore23=12.5",
    )
    options.add_config(parser)


def run(args: argparse.Namespace) -> int:
    config = options.origin(args).load()
    settings = config.lsf
    site, machine = (
        printable((name or "").strip()) or None
        for name in (args.site or settings.site, args.machine or settings.machine)
    )
    accounting = Accounting(site, machine, args.scale_host_factor or settings.scale_host_factor)
    is_apel = args.format == "apel" or args.outgoing is not None
    if is_apel and not site:
        raise UsageError("APEL's records need --site")
    if is_apel and args.format == "json":
        raise UsageError("--outgoing takes only --format apel")
    tally: Counter[str] = Counter()
    with progress("Reading", _total_size(args.files)) as advance:
        batches = (
            batch for file in args.files for batch in _jobs_in(file, accounting, tally, advance)
        )
        if is_apel:
            _write_apel(batches, args, tally)
        else:
            _write_json(batches, config.host or printable(os.uname().nodename))
    has_failed = bool(tally["bad record"] or tally["unreadable file"])
    if has_failed or args.outgoing or sys.stderr.isatty():
        complain(", ".join(counted(tally[noun], noun) for noun in dict.fromkeys(["job", *+tally])))
    return 1 if has_failed else 0


def _total_size(files: list[str]) -> int | None:
    with suppress(OSError):
        return sum(map(os.path.getsize, files)) or None
    return None


def _jobs_in(
    file: str, accounting: Accounting, tally: Counter[str], advance: Callable[[int], None]
) -> _Batches:
    name = "standard input" if file == "-" else file
    for pieces in _pieces_in(file, name, tally, advance):
        jobs = []
        for line, content in pieces:
            try:
                if job := parse_job(content, accounting):
                    jobs.append(job)
                else:
                    tally["other record"] += 1
            except ValueError as error:
                complain(f"{name}: line {line}: {error}")
                tally["bad record"] += 1
        tally["job"] += len(jobs)
        yield jobs


def _pieces_in(
    file: str, name: str, tally: Counter[str], advance: Callable[[int], None]
) -> Iterator[list[Piece]]:
    framer, done = Framer(), 0
    try:
        with open(0 if file == "-" else file, "rb", closefd=file != "-") as raw:
            for chunk in unzipped(raw):
                yield framer.feed(chunk)
                if raw.seekable():
                    advance(raw.tell() - done)
                    done = raw.tell()
    except (OSError, ValueError) as error:
        complain(f"{name}: {cause(error) if isinstance(error, OSError) else error}")
        tally["unreadable file"] += 1
    else:
        yield framer.finish()


def _write_json(batches: _Batches, host: str) -> None:
    lines = Lines(host=lambda: host)
    for jobs in batches:
        _write(b"".join(map(lines.line, jobs)))


def _write_apel(batches: _Batches, args: argparse.Namespace, tally: Counter[str]) -> None:
    send = _write if args.outgoing is None else _queue(args.outgoing)
    message = partial(apel.message, mpi=args.mpi, level=args.service_level)
    exported = (job for jobs in batches for job in jobs if apel.is_exported(job))
    while some := list(islice(exported, apel.RECORDS_PER_MESSAGE)):
        send(message(some))
        tally["message"] += 1


def _write(data: bytes) -> None:
    if sys.stdout.isatty():  # where a progress bar may be in the way
        print(data.decode(), end="")
    else:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def _queue(directory: str) -> Callable[[bytes], None]:
    try:
        from dirq.QueueSimple import QueueSimple
    except ImportError:
        raise UsageError(
            "--outgoing needs dirq: install node-agent with its `apel` extra"
        ) from None

    def add(message: bytes) -> None:
        try:
            QueueSimple(directory).add(message)
        except OSError as error:
            raise AgentError(f"cannot queue a message in {directory}: {cause(error)}") from None

    return add
