"""Merges a config file with its drop-ins: beside ``X.yaml``, the files ``X.d/*.yaml``."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from agent.config.loader import Layer, build, read_layer
from agent.config.settings import Config
from agent.errors import UsageError, cause, message_of

MAX_DROP_INS = 1024

_SET_ASIDE = re.compile(r"(?i)readme.*|.*(?:~|\.(?:bak|old|orig|off|disabled|rpm\w+|dpkg-\w+))")


class Merged(NamedTuple):
    config: Config
    applied: Sequence[Layer]  # the last one wins
    skipped: Sequence[str] = ()  # the drop-ins for other hosts
    misnamed: Sequence[str] = ()  # files that may have been meant as drop-ins

    @property
    def warning(self) -> str | None:
        return why_unread(", ".join(self.misnamed)) if self.misnamed else None

    @property
    def file_by_key(self) -> Mapping[str, str]:
        return {key: layer.file for layer in self.applied for key in layer.values}


def directory_of(file: str) -> str:
    return os.path.splitext(file)[0] + ".d"


def entries_beside(file: str) -> list[str]:
    """In order of name, less the hidden files that editors leave. Raises `UsageError`."""
    directory = directory_of(file)
    try:
        names = sorted(name for name in os.listdir(directory) if not name.startswith("."))
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError | NotADirectoryError)
        if is_missing and not os.path.lexists(directory):
            return []
        raise UsageError(f"{directory}: {cause(error)}") from None
    if len(names) > MAX_DROP_INS:
        raise UsageError(f"{directory}: more files than the limit of {MAX_DROP_INS}")
    return [os.path.join(directory, name) for name in names]


def is_drop_in(path: str) -> bool:
    return path.lower().endswith(".yaml")


def is_misnamed(path: str) -> bool:
    """Whether it is neither a drop-in, nor one that was plainly set aside."""
    return not (is_drop_in(path) or _SET_ASIDE.fullmatch(os.path.basename(path)))


def why_unread(path: str) -> str:
    return message_of(f"{path} is not read: the name of a drop-in ends in .yaml")


def merge(first: Sequence[Layer], drop_ins: Sequence[str], host: str | None) -> Merged:
    """A drop-in for other hosts is read no further than its `hosts`. Raises `UsageError`."""
    read = {path: read_layer(path, drop_in_for=(host or "").lower()) for path in drop_ins}
    applied = [*first, *filter(None, read.values())]
    return Merged(build(applied, Config), applied, [path for path in read if read[path] is None])
