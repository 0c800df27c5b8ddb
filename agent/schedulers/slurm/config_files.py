"""The few settings that the agent needs, from the files that slurmd reads."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from agent.errors import SourceError
from agent.formats import hostlist
from agent.formats.slurm_syntax import Line, escaped, lines_of, logical_lines
from agent.node.root import Root
from agent.schedulers.slurm.gres import gpu_count

_LOCAL = "etc/slurm"
# A configless slurmd makes this link to <SlurmdSpoolDir>/conf-cache, and reads no local file.
_CACHE_LINK = "run/slurm/conf"
# After those two, the cache in Slurm's default SlurmdSpoolDir, and in Debian's.
_DIRECTORIES = (
    _CACHE_LINK,
    _LOCAL,
    "var/spool/slurmd/conf-cache",
    "var/lib/slurm/slurmd/conf-cache",
)
_NEEDED = re.compile(
    r"include\s+\S+"
    r"|(?:ClusterName|TaskPlugin|PrologFlags|ConstrainCores|ConstrainRAMSpace|PrivateData"
    r"|Epilog(?:Slurmctld)?|MinJobAge|DefMemPer(?:CPU|Node|GPU))"
    r'\s*=\s*(?:"[^"]*"(?!\S)|\S*)'
    r"|NodeName\s*=.*?\sGres\s*=\s*\S*",
    re.IGNORECASE,
)
_NODE_NAMES = re.compile(r"NodeName\s*=\s*\S+", re.IGNORECASE)
_OF_PARTITION = re.compile(
    r'(?<!\S)(?:PartitionName|MaxTime|DefMemPer(?:CPU|Node|GPU))\s*=\s*(?:"[^"]*"(?!\S)|\S*)',
    re.IGNORECASE,
)


class Settings(NamedTuple):
    """Those of one file and of the files that it includes."""

    exists: bool
    values: dict[str, str]  # the last of each key, which is in lower case
    error: str | None  # why some may be missing

    def why_unknown(self, key: str) -> str | None:
        return None if key.lower() in self.values else self.error


def read_excerpts(root: Root, *, all_nodes: bool = False) -> dict[str, str]:
    """The needed lines of slurm.conf, cgroup.conf and what they include, by path under the root.

    A snapshot stores these, so the nodes that have no GRES are named only with `all_nodes`.
    """
    files: dict[str, str] = {}
    cache = _cache_directory(root)

    def load(path: str) -> str:
        if (key := _key(path)) not in files:
            actual = re.sub(f"^{_CACHE_LINK}(?=/)", lambda _: cache, key)
            with suppress(SourceError):  # `settings_of` says that it is missing
                files[key] = root.read(actual, lambda text: _excerpt(text, all_nodes))
        return files.get(key, "")

    for directory in _DIRECTORIES:
        load(f"{directory}/slurm.conf")
        if files:
            break
    for name in ("slurm.conf", "cgroup.conf"):
        with suppress(SourceError):  # `settings_of` meets the same error, and reports it
            list(lines_of(f"/{_directory(files)}/{name}", load))
    return files


def settings_of(name: str, files: Mapping[str, str]) -> Settings:
    """The settings of `slurm.conf` or `cgroup.conf`, from the result of `read_excerpts`."""
    path = f"/{_directory(files)}/{name}"
    values: dict[str, str] = {}
    errors = []

    def load(file: str) -> str:
        if _key(file) not in files:
            errors.append(f"/{_key(file)} is missing or cannot be read")
        return files.get(_key(file), "")

    try:
        for line in lines_of(path, load):
            values |= {} if "partitionname" in line.pairs else line.pairs
    except SourceError as error:
        errors.append(str(error))
    return Settings(_key(path) in files, values, errors[0] if errors else None)


def gres_of(node: str, files: Mapping[str, str]) -> str | None:
    """The node's own `Gres=` in slurm.conf, or else that of `NodeName=DEFAULT`.

    Empty if the files list the node with neither. None if they omit it, as they do a dynamic node.
    """
    default = None
    with suppress(SourceError, ValueError):
        for line in _slurm_conf(files):
            if (names := line.pairs.get("nodename", "")).upper() == "DEFAULT":
                default = line.pairs.get("gres", default)
            elif names and hostlist.contains(names, node):
                return line.pairs.get("gres", default or "")
    return default


def count_gpus(root: Root, node: str) -> int | None:
    """How many GPUs slurm.conf gives the node, if it says."""
    configured = gres_of(node, read_excerpts(root, all_nodes=True))
    return None if configured is None else gpu_count(configured)


def partition_settings(partition: str, files: Mapping[str, str]) -> dict[str, str]:
    """Those on the partition's own line of slurm.conf, over those of `PartitionName=DEFAULT`."""
    defaults: dict[str, str] = {}
    with suppress(SourceError):
        for line in _slurm_conf(files):
            if (name := line.pairs.get("partitionname", "")).upper() == "DEFAULT":
                defaults |= line.pairs
            elif name == partition:
                return defaults | line.pairs
    return {}


def _slurm_conf(files: Mapping[str, str]) -> Iterator[Line]:
    return lines_of(f"/{_directory(files)}/slurm.conf", lambda file: files.get(_key(file), ""))


def _directory(files: Mapping[str, str]) -> str:
    return next((each for each in _DIRECTORIES if f"{each}/slurm.conf" in files), _LOCAL)


def _cache_directory(root: Root) -> str:
    """Where the link leads. It is absolute, so under another root the kernel would go astray."""
    parent = os.path.dirname(_CACHE_LINK)
    with suppress(SourceError, OSError):
        if root.identity(parent) is not None:  # which refuses a path that leaves the root
            return _key(os.path.join(parent, os.readlink(root.full(_CACHE_LINK))))
    return _CACHE_LINK


def _key(path: str) -> str:
    return os.path.normpath(f"/{path}").lstrip("/")


def _excerpt(text: str, all_nodes: bool) -> str:
    """Each needed line keeps its number, and the rest are blank."""
    parts = ((number, _needed_part(line, all_nodes)) for number, line in logical_lines(text))
    kept = {number: escaped(part) for number, part in parts if part}
    return "".join(f"{kept.get(number, '')}\n" for number in range(1, max(kept, default=0) + 1))


def _needed_part(line: str, all_nodes: bool) -> str:
    if line.lower().startswith("partitionname"):
        return " ".join(_OF_PARTITION.findall(line))
    match = _NEEDED.match(line) or (_NODE_NAMES.match(line) if all_nodes else None)
    return match[0] if match else ""
