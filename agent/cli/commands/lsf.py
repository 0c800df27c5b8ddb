"""Read LSF's accounting files, and print each finished job as a JSON line or an APEL record.

A bad record is reported and the rest go on; the exit status is then 1.
"""

import argparse
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeVar

from agent.cli import complain, options
from agent.cli.render.progress import reading_progress
from agent.config.settings import LsfSettings
from agent.errors import AgentError, UsageError, cause, printable
from agent.formats.lines import Lines
from agent.formats.service_level import ServiceLevel, parse_service_level
from agent.formats.words import counted
from agent.lsf import apel
from agent.lsf.framing import Framer, Piece
from agent.lsf.jobs import Accounting, parse_job
from agent.records import JobFinished
from agent.runtime.files import input_name, unzipped

EXAMPLE = "node-agent lsf parse lsb.acct --site S --format apel --service-level si2k=2500"

T = TypeVar("T")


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
        type=options.checked(parse_service_level),
        help="which APEL needs, such as hepscore23=12.5 (default lsf.service_level)",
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
    with reading_progress(args.files) as advance:
        reader = _Reader(args.files, accounting, advance)
        if args.format == "apel" or args.outgoing is not None:
            _check_for_apel(args, accounting)
            _write_apel(reader, args, _service_level(args, settings))
        else:
            _write_json(reader, config.host or printable(os.uname().nodename))
    tally = reader.tally
    has_failed = bool(tally["bad record"] or tally["unreadable file"])
    if has_failed or args.outgoing or sys.stderr.isatty():
        complain(", ".join(counted(tally[noun], noun) for noun in dict.fromkeys(["job", *+tally])))
    return 1 if has_failed else 0


class _Reader:
    """Reports each bad record and file with its place, and counts what it has read."""

    def __init__(
        self, files: list[str], accounting: Accounting, advance: Callable[[int], None]
    ) -> None:
        self.tally: Counter[str] = Counter()
        self._files = files
        self._accounting = accounting
        self._advance = advance

    def batches(self, convert: Callable[[JobFinished], T]) -> Iterator[list[T]]:
        """What `convert` makes of each job. If it raises `ValueError`, the record is a bad one."""
        for file in self._files:
            name = input_name(file)
            for pieces in self._pieces(file, name):
                yield list(self._converted(pieces, name, convert))

    def _converted(
        self, pieces: list[Piece], name: str, convert: Callable[[JobFinished], T]
    ) -> Iterator[T]:
        for line, content in pieces:
            try:
                if job := parse_job(content, self._accounting):
                    yield convert(job)
                self.tally["job" if job else "other record"] += 1
            except ValueError as error:
                complain(f"{name}: line {line}: {error}")
                self.tally["bad record"] += 1

    def _pieces(self, file: str, name: str) -> Iterator[list[Piece]]:
        framer, done = Framer(), 0
        try:
            with open(0 if file == "-" else file, "rb", closefd=file != "-") as raw:
                for chunk in unzipped(raw):
                    yield framer.feed(chunk)
                    if raw.seekable():
                        self._advance(raw.tell() - done)
                        done = raw.tell()
        except (OSError, ValueError) as error:
            complain(f"{name}: {cause(error) if isinstance(error, OSError) else error}")
            self.tally["unreadable file"] += 1
        else:
            yield framer.finish()


def _write_json(reader: _Reader, host: str) -> None:
    for lines in reader.batches(Lines(host=lambda: host).line):
        _write(b"".join(lines))


def _check_for_apel(args: argparse.Namespace, accounting: Accounting) -> None:
    if not accounting.site:
        raise UsageError("APEL's records need --site")
    if args.format == "json":
        raise UsageError("--outgoing takes only --format apel")
    try:
        apel.check_names(accounting.site, accounting.machine)
    except ValueError as error:
        raise UsageError(str(error)) from None


def _service_level(args: argparse.Namespace, settings: LsfSettings) -> ServiceLevel | None:
    level: ServiceLevel | None = args.service_level
    if level is None and settings.service_level:
        level = parse_service_level(settings.service_level)
    if level is None:
        error = "APEL needs a service level: give --service-level, or set lsf.service_level"
        if args.outgoing is not None:
            raise UsageError(error)
        complain(f"warning: {error}")
    return level


def _write_apel(reader: _Reader, args: argparse.Namespace, level: ServiceLevel | None) -> None:
    def record_of(job: JobFinished) -> str | None:
        if job.start_time is None:  # APEL has no record for a job that never started
            return None
        try:
            return apel.record(job, mpi=args.mpi, level=level)
        except ValueError as error:
            raise ValueError(f"job {job.job} is left out: {error}") from None

    send = _write if args.outgoing is None else _queue(args.outgoing)
    records = (record for batch in reader.batches(record_of) for record in batch if record)
    while some := list(islice(records, apel.RECORDS_PER_MESSAGE)):
        send(apel.message(some))
        reader.tally["message"] += 1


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
