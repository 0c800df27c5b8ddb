"""Print each node's sockets or licenses from PBS's topology files, as pbs_topologyinfo does.

The files are in $PBS_HOME/server_priv/topology. Without PBS_HOME in the environment, it is taken
from $PBS_CONF_FILE, or /etc/pbs.conf. As in the original, messages go to standard output.
"""

import argparse
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial

from agent.cli import complain, options
from agent.cli.render.progress import progress
from agent.collectors.topology.files import chunks_of, read_topology
from agent.collectors.topology.hardware import licenses
from agent.collectors.topology.pbs_counting import PbsCount
from agent.collectors.topology.xml import XmlError
from agent.config.settings import GpuSettings
from agent.errors import SourceError, cause, printable
from agent.formats.units import MIB
from agent.formats.words import counted

EXAMPLE = "node-agent pbs-topologyinfo -a -l"

MAX_CONF_BYTES = MIB

_HOME_LINE = re.compile(r"""\s*(?:export\s+)?PBS_HOME\s*=\s*("[^"]*"|'[^']*'|\S*)""", re.IGNORECASE)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flag = partial(parser.add_argument, action="store_true")
    flag("-a", "--all", help="every node that has a file")
    flag("-s", "--sockets", help="print sockets")
    flag("-l", "--license", help="print licenses: sockets, GPUs and Xeon Phi cards, divided by 4")
    flag("--pbs-counting", help="give the original's numbers, to see what PBS will say")
    parser.add_argument("nodes", metavar="NODE", nargs="*")
    options.add_config(parser)


def run(args: argparse.Namespace) -> int:
    if not (home := os.environ.get("PBS_HOME") or _home_in_conf()):
        print("PBS_HOME must be present in the caller's environment")
        return 1
    if not (args.sockets or args.license):
        complain("give -s for sockets or -l for licenses")
        return 1
    if not (args.all or args.nodes):
        # The original prints this, and exits with 0.
        print("max/map failed: max() arg is an empty sequence")
        complain("name some nodes, or give -a")
        return 0
    directory = os.path.join(home, "server_priv", "topology")
    # The directory is read twice, so that its listing need not be kept in memory.
    names: Callable[[], Iterable[str]] = (
        partial(_entries, directory) if args.all else lambda: args.nodes
    )
    try:
        lengths = Counter(len(printable(name)) for name in names())
    except OSError as error:
        _print_os_error(directory, error)
        return 0
    report = _Report(args, options.origin(args).load().topology.gpus, max(lengths, default=0) + 1)
    with progress("Counting", lengths.total()) as advance:
        for name in names():
            report.add(printable(name), os.path.join(directory, name))
            advance(1)
    return report.finish()


class _Report:
    def __init__(self, args: argparse.Namespace, rule: GpuSettings, width: int) -> None:
        self._args = args
        self._rule = rule
        self._width = width
        self._has_failed = False
        self._gaps: dict[str, tuple[int, str]] = {}  # per missing count: how many files, first file

    def add(self, name: str, path: str) -> None:
        count = self._pbs_count if self._args.pbs_counting else self._correct_count
        try:
            if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
                raise ValueError("not a regular file")
            with closing(chunks_of(path)) as chunks:
                print(f"{name:<{self._width}}{count(name, chunks)}")
            return
        except FileNotFoundError:
            if not self._args.all:
                print(f"no socket information available for node {name}")
            return
        except BrokenPipeError:
            raise
        except OSError as error:
            _print_os_error(path, error)
        except XmlError as error:
            _print_xml_error(name, error)
            complain(f"{path}: {error}")
        except ValueError as error:
            print(printable(f"{name}:  error: {error}"))
        self._has_failed = True

    def finish(self) -> int:
        for gap, (files, first) in self._gaps.items():
            complain(f"{gap} were counted as 0 for {counted(files, 'file')}, such as {first}")
        return 1 if self._has_failed else 0

    def _correct_count(self, name: str, chunks: Iterator[bytes]) -> int:
        """The column cannot show an unknown count, so it counts as 0 and `finish` warns."""
        topology = read_topology(chunks, self._rule)
        if topology.sockets is None:
            self._note("sockets that are not described", name)
        if self._args.sockets:
            return topology.sockets or 0
        if topology.gpus is None:
            self._note("GPUs that are not described", name)
        if topology.licenses is not None:
            return topology.licenses
        return licenses(sum(filter(None, (topology.sockets, topology.gpus, topology.mics))))

    def _pbs_count(self, name: str, chunks: Iterator[bytes]) -> int:
        count = PbsCount()
        try:
            count.read(chunks)
        except XmlError as error:
            _print_xml_error(name, error)
        return count.sockets if self._args.sockets else count.licenses

    def _note(self, gap: str, name: str) -> None:
        files, first = self._gaps.get(gap, (0, name))
        self._gaps[gap] = files + 1, first


def _home_in_conf() -> str | None:
    given = os.environ.get("PBS_CONF_FILE")
    path = given or "/etc/pbs.conf"
    try:
        with open(path, "rb") as conf:
            data = conf.read(MAX_CONF_BYTES + 1)
    except OSError as error:
        if given or not isinstance(error, FileNotFoundError):
            complain(f"{path}: {cause(error)}")
        return None
    if len(data) > MAX_CONF_BYTES:
        raise SourceError(f"{path}: larger than the limit of {MAX_CONF_BYTES // MIB} MiB")
    # A shell, which the original uses to read this file, drops NULs too.
    lines = data.replace(b"\0", b"").decode("utf-8-sig", "surrogateescape").splitlines()
    homes = [match[1] for match in map(_HOME_LINE.match, lines) if match]
    return homes[-1].strip("\"'") if homes else None


def _entries(directory: str) -> Iterator[str]:
    with os.scandir(directory) as entries:
        yield from (entry.name for entry in entries)


def _print_os_error(path: str, error: OSError) -> None:
    print(printable(f"{path}:  {cause(error)} ({error.errno})"))


def _print_xml_error(name: str, error: XmlError) -> None:
    print(f"{name}:  parsing error at line {error.line}, column {error.column}")
