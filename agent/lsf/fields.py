"""The fields of a JOB_FINISH record, in any LSF from 5.1 to 10.1.

Every version has the same fields up to `maxRSwap` and only appends to them, so the rest of a
record is never read. One regular expression takes the needed fields. A record is split into tokens
only to say what is wrong with it.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from agent.errors import quoted
from agent.formats.units import KIB

_LONG_RECORD = 64 * KIB  # beyond this, `_lean` is worth its cost: it doubles the time of a match


class _Kind(NamedTuple):
    words: str
    pattern: str
    read: Callable[[str], object] = str


def _plain(pattern: str, _name: str) -> str:
    return f"(?:{pattern})+"


def _lean(pattern: str, name: str) -> str:
    """Matches what `_plain` does, in less memory.

    To backtrack, `re` keeps some hundred bytes for each repeat, but nothing of a lookahead that has
    matched. Python 3.10 has no possessive ``++``.
    """
    return f"(?:(?=(?P<{name}_run>(?:{pattern}){{1,1000}}))(?P={name}_run))+"


_QUOTED = r'"[^"]*"'  # a string is a run of these, since an inner quote is doubled
_STRING = _Kind("a quoted string", _lean(_QUOTED, "string"))
_ID = _Kind("a whole number", r"[0-9]{1,15}")
_INTEGER = _Kind("a whole number", r"-?[0-9]{1,15}", int)
_DECIMAL = _Kind("a number", r"[-+.0-9eE]{1,40}", float)
_UNUSED = _Kind("a number", r"[^ ]+")  # not checked, so that an odd value loses no job
_HOSTS = _Kind("a quoted host", _QUOTED)  # as many as the field before says


def _each(kind: _Kind, names: str) -> list[tuple[str, _Kind]]:
    return [(name, kind) for name in names.split()]


# A name that ends in * is needed.
_FIELDS = [
    *_each(_STRING, "type version"),
    *_each(_ID, "eventTime* jobId*"),
    *_each(_INTEGER, "userId*"),
    *_each(_UNUSED, "options numProcessors"),
    *_each(_ID, "submitTime*"),
    *_each(_UNUSED, "beginTime termTime"),
    *_each(_ID, "startTime*"),
    *_each(_STRING, "userName* queue* resReq dependCond preExecCmd fromHost cwd"),
    *_each(_STRING, "inFile outFile errFile jobFile"),
    *_each(_ID, "numAskedHosts*"),
    *_each(_HOSTS, "askedHosts*"),
    *_each(_ID, "numExHosts*"),
    *_each(_HOSTS, "execHosts*"),
    *_each(_ID, "jStatus*"),
    *_each(_DECIMAL, "hostFactor*"),
    *_each(_STRING, "jobName command"),
    *_each(_DECIMAL, "utime* stime*"),
    *_each(_UNUSED, "maxrss ixrss ismrss idrss isrss minflt majflt nswap inblock oublock"),
    *_each(_UNUSED, "ioch msgsnd msgrcv nsignals nvcsw nivcsw exutime"),
    *_each(_STRING, "mailUser projectName*"),
    *_each(_INTEGER, "exitStatus*"),
    *_each(_UNUSED, "maxNumProcessors"),
    *_each(_STRING, "loginShell timeEvent"),
    *_each(_INTEGER, "idx* maxRMem* maxRSwap*"),
]
_TOKEN = re.compile(rf"{_STRING.pattern}[^ ]*|[^ ]+")


@cache
def _record_pattern(repeated: Callable[[str, str], str]) -> re.Pattern[str]:
    return re.compile("".join(_pattern_of(*field, repeated) for field in _FIELDS) + r"(?!\S)")


def _pattern_of(name: str, kind: _Kind, repeated: Callable[[str, str], str]) -> str:
    """One field and the blanks before it, in a group if it is needed."""
    group = name.rstrip("*")
    blanks, pattern = "" if name == "type" else " +", kind.pattern
    if kind is _STRING:
        pattern = repeated(_QUOTED, group)
    elif kind is _HOSTS:
        blanks, pattern = "", f"(?:{repeated(f' +{_QUOTED}', group)})?"
    return blanks + (f"(?P<{group}>{pattern})" if name.endswith("*") else pattern)


def needed_fields(text: str) -> dict[str, str]:
    """The needed fields as they are written, by their names in LSF. Raises `ValueError`."""
    if match := _record_pattern(_lean if len(text) > _LONG_RECORD else _plain).match(text):
        return match.groupdict()
    raise error_in(text)


def error_in(text: str) -> ValueError:
    """Names the first field that is not what it should be."""
    tokens = (match[0] for match in _TOKEN.finditer(text.strip()))
    for name, kind, token in _paired(tokens):
        if token is None:
            return ValueError(f"the record ends before its {name}")
        if not _fits(token, kind):
            return ValueError(f"{name}: expected {kind.words}, found {quoted(token)}")
    return ValueError("its fields are not set apart by blanks")


def _paired(tokens: Iterator[str]) -> Iterator[tuple[str, _Kind, str | None]]:
    token: str | None = None
    for name, kind in _FIELDS:
        if kind is _HOSTS:
            count = int(token or 0)
            for number in range(1, count + 1):
                yield f"{name.rstrip('*')} ({number} of {count})", kind, next(tokens, None)
        else:
            token = next(tokens, None)
            yield name.rstrip("*"), kind, token


def _fits(token: str, kind: _Kind) -> bool:
    try:
        kind.read(token)
    except ValueError:
        return False
    return re.fullmatch(kind.pattern, token) is not None
