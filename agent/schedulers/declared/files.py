"""The files in which a prolog or any launcher declares a job or a step.

Anyone may read what a cgroup would show too. The rest goes to a second file, for the agent alone.

Users store these files, so a later release must go on reading every version of this format.
"""

import math
import os
import re
import time
from contextlib import suppress
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from agent.cgroups.files import NO_LIMIT
from agent.errors import MissingError, SourceError, quoted
from agent.formats.slurm_syntax import parse_time
from agent.formats.units import MIB, parse_duration
from agent.node.root import Root
from agent.node.run_files import remove, write
from agent.scaling import step_cpus
from agent.schedulers.reported import MAX_LABEL, ReportedAllocation, label

DIRECTORY = "run/node-agent-steps"
MAX_GPUS = 256
PRIVATE_MODE = 0o640  # the unit gives the directory, and so each new file, the agent's group
PRIVATE_SUFFIX = ".private"

_ID = r"[A-Za-z0-9][A-Za-z0-9_.+\[\]-]{0,99}"
_FILE = re.compile(rf"({_ID})(?:@({_ID}))?\.json")
_GPU_ID = r"[A-Za-z0-9_.:/-]{1,64}"

_PRIVATE_KEYS = ("account", "partition", "name", "nodes", "time_limit_seconds")
_MAX_WRITING_SECONDS = 60  # from a private file to its declaration, which is written second

_Count = Annotated[int, Meta(ge=0, lt=2**32)]
_Label = Annotated[str, Meta(max_length=MAX_LABEL)]
_GpuId = Annotated[str, Meta(pattern=rf"\A{_GPU_ID}\Z")]


class Subject(NamedTuple):
    """What is declared: a step, or with no step a job."""

    job: str
    step: str | None

    @property
    def file(self) -> str:
        return f"{self.job}.json" if self.step is None else f"{self.job}@{self.step}.json"

    @property
    def private_file(self) -> str:
        return self.file.removesuffix(".json") + PRIVATE_SUFFIX


class Declaration(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: Literal[1] = 1
    instance: str = ""  # tells a requeued job from its earlier run
    cpus: _Count = 0
    node_tasks: _Count = 0
    cpus_per_task: _Count = 0
    mem_mb: Annotated[int, Meta(ge=0, le=2**40)] | None = None
    uid: _Count | None = None
    gpus: Annotated[tuple[_GpuId, ...], Meta(max_length=MAX_GPUS)] | None = None
    gpu_uuids: Annotated[tuple[_GpuId, ...], Meta(max_length=MAX_GPUS)] = ()  # one for each
    account: _Label = ""
    partition: _Label = ""
    name: _Label = ""
    nodes: _Count = 0
    time_limit_seconds: _Count = 0
    has_private_file: bool = False
    scheduler: _Label = ""  # whose steps will have cgroups
    cgroup_name: _Label = ""  # what its cgroup is named by, if not by its id

    def is_same_run(self, other: "Declaration") -> bool:
        has_same_owner = self.uid == other.uid or None in (self.uid, other.uid)
        return self.instance == other.instance and has_same_owner

    def __post_init__(self) -> None:
        if self.node_tasks * self.cpus_per_task >= 2**32:
            raise ValueError("tasks times CPUs per task is over the limit of 2**32")
        if self.gpu_uuids and len(self.gpu_uuids) != len(self.gpus or ()):
            raise ValueError("gpu_uuids must have one UUID for each of gpus")

    def allocation(self) -> ReportedAllocation:
        return ReportedAllocation(
            cpus=step_cpus(self.cpus, self.node_tasks, self.cpus_per_task) or None,
            mem_bytes=None if self.mem_mb is None else self.mem_mb * MIB or NO_LIMIT,
            uid=self.uid,
            gpu_ids=None if self.gpus is None else tuple(dict.fromkeys(self.gpus)),
            gpu_uuids=tuple(dict.fromkeys(self.gpu_uuids)) or None,
            account=label(self.account),
            partition=label(self.partition),
            name=self.name or None,
            nodes=self.nodes or None,
            cgroup_name=self.cgroup_name or None,
            time_limit_seconds=self.time_limit_seconds or None,
        )


def parse_id(text: str) -> str:
    """A job's or step's id, which becomes part of a file's name."""
    if not re.fullmatch(_ID, text):
        raise ValueError(
            f"expected up to 100 letters, digits and _.+[]-, starting with a letter or digit, "
            f"found {quoted(text)}"
        )
    return text


def parse_label(text: str) -> str:
    if text and not label(text):
        raise ValueError(f"expected one line of up to {MAX_LABEL} characters, found {quoted(text)}")
    return text


def parse_name(text: str) -> str:
    """A job's name is its owner's text, so none is refused: a long one is cut."""
    return os.fsencode(text).decode(errors="replace")[:MAX_LABEL]


def parse_time_limit(text: str) -> int:
    """The seconds of a duration such as ``90m``, or of ``1:30:00`` or ``2-00:00:00``."""
    seconds = parse_time(text.strip()) if text.count(":") == 2 else None
    return math.ceil(parse_duration(text if seconds is None else str(seconds)))


def parse_gpu_ids(text: str) -> tuple[str, ...]:
    """The ids of ``0,2-3`` or of a list of UUIDs; none for an empty text."""
    ids: list[str] = []
    for item in filter(None, map(str.strip, text.split(","))):
        span = re.fullmatch(r"([0-9]{1,3})-([0-9]{1,3})", item)
        more = map(str, range(int(span[1]), int(span[2]) + 1)) if span else [item]
        if not re.fullmatch(_GPU_ID, item) or (span and int(span[1]) > int(span[2])):
            raise ValueError(f"expected GPU ids such as 0,2-3, found {quoted(item)}")
        ids += more
        if len(ids) > MAX_GPUS:
            raise ValueError(f"expected at most {MAX_GPUS} GPUs")
    return tuple(ids)


def parse_declaration(text: str) -> Declaration:
    return msgspec.json.decode(text, type=Declaration)


def subject_of(name: str) -> Subject | None:
    """What the file `name` declares; None for any other file, such as a half-written one."""
    match = _FILE.fullmatch(name)
    return Subject(match[1], match[2]) if match else None


def read(root: Root, subject: Subject) -> Declaration:
    return root.read(f"{DIRECTORY}/{subject.file}", parse_declaration)


def with_private_part(root: Root, subject: Subject, public: Declaration) -> Declaration:
    """Adds the private fields. Raises `SourceError`: `MissingError` if it is being replaced."""
    path = f"{DIRECTORY}/{subject.private_file}"
    private = root.read(path, parse_declaration)
    if private.instance != public.instance:
        raise MissingError(f"{root.full(path)}: it is of another instance")
    return replace(public, **{key: getattr(private, key) for key in _PRIVATE_KEYS})


def declare(root: Root, subject: Subject, declaration: Declaration) -> None:
    """Write it whole or not at all. Declaring again, for the same owner, updates the same run."""
    instance = os.urandom(8).hex()
    with suppress(SourceError):
        before = read(root, subject)
        if before.is_same_run(replace(declaration, instance=before.instance)):
            instance = before.instance
    public = msgspec.to_builtins(declaration) | {"instance": instance}
    private = {key: value for key in _PRIVATE_KEYS if (value := public.pop(key))}
    private_path = f"{DIRECTORY}/{subject.private_file}"
    if private:
        write(root, private_path, {"version": 1, "instance": instance, **private}, PRIVATE_MODE)
    write(root, f"{DIRECTORY}/{subject.file}", public | {"has_private_file": bool(private)})
    if not private:
        remove(root, private_path)
    _remove_orphans(root)


def withdraw(root: Root, subject: Subject) -> None:
    """Remove a step's file, or a job's and those of its steps. It is no error if none exists."""
    for name in root.names(DIRECTORY):
        found = subject_of(name)
        if found and found.job == subject.job and subject.step in (None, found.step):
            remove(root, f"{DIRECTORY}/{name}")
    remove(root, f"{DIRECTORY}/{subject.private_file}")


def _remove_orphans(root: Root) -> None:
    """Removes private files whose declarations a launcher has deleted by itself."""
    names = set(root.names(DIRECTORY))
    for name in names:
        stem, suffix = os.path.splitext(name)
        if suffix == PRIVATE_SUFFIX and f"{stem}.json" not in names:
            with suppress(SourceError):  # another prolog is doing the same
                if time.time() - root.modified(f"{DIRECTORY}/{name}") > _MAX_WRITING_SECONDS:
                    remove(root, f"{DIRECTORY}/{name}")
