"""The files in which an epilog or a launcher says how a declared job has ended.

They outlast the declarations, which may be gone before the agent has seen any change to them.
"""

import os
import re
from contextlib import suppress
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from agent.errors import MissingError, SourceError, quoted
from agent.node import run_files
from agent.node.root import Root
from agent.schedulers.declared import files
from agent.schedulers.reported import Outcome

DIRECTORY = "run/node-agent-outcomes"
KEPT = 256

_STATE = r"[A-Z][A-Z0-9_]{0,31}"
_Status = Annotated[int, Meta(ge=0, lt=2**32)]


class _File(Struct, kw_only=True):
    declared_time: float  # which tells a requeued job's runs apart
    state: Annotated[str, Meta(pattern=rf"\A{_STATE}\Z")] | None
    exit_code: _Status | None
    exit_signal: _Status | None


def parse_state(text: str) -> str:
    if not re.fullmatch(_STATE, text.upper()):
        raise ValueError(f"expected one word such as COMPLETED or TIMEOUT, found {quoted(text)}")
    return text.upper()


def tell(root: Root, job: str, outcome: Outcome) -> None:
    """Stores how a job ended, if that job is declared."""
    with suppress(MissingError):
        declared_time = root.modified(f"{files.DIRECTORY}/{files.Subject(job, None).file}")
        content = _File(declared_time=declared_time, **msgspec.structs.asdict(outcome))
        run_files.write(root, _path(job), msgspec.to_builtins(content), files.PRIVATE_MODE)
        _remove_oldest(root)


def forget(root: Root, job: str) -> None:
    """Removes a job's outcome, for when the job is declared again."""
    if os.path.basename(_path(job)) in root.names(DIRECTORY):
        run_files.remove(root, _path(job))


def read(root: Root, job: str, last_seen: float | None = None) -> Outcome | None:
    """The job's outcome, unless it was declared after `last_seen`. Raises `SourceError`."""
    if files.subject_of(f"{job}.json") is None:
        return None
    told = root.optional(_path(job), lambda text: msgspec.json.decode(text, type=_File))
    if told is None or (last_seen is not None and told.declared_time > last_seen):
        return None
    return Outcome(state=told.state, exit_code=told.exit_code, exit_signal=told.exit_signal)


def _path(job: str) -> str:
    return f"{DIRECTORY}/{job}.json"


def _remove_oldest(root: Root) -> None:
    paths = [f"{DIRECTORY}/{name}" for name in root.names(DIRECTORY) if files.subject_of(name)]
    if len(paths) > 2 * KEPT:
        with suppress(SourceError):  # another epilog is doing the same
            for path in sorted(paths, key=root.modified)[:-KEPT]:
                run_files.remove(root, path)
