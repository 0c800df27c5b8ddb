"""Finds a line in what `scontrol show` prints, without trusting what a user wrote into it.

scontrol prints a job's name, comment and paths as they are, line breaks and all. So every figure
is taken from the start of a line, where only a line break could put a user's text, and no figure
is taken from a line that should appear once and appears twice.
"""

import re
from collections.abc import Callable

from agent.formats.units import MIB, parse_size


def line(pattern: str) -> re.Pattern[str]:
    return re.compile(f"^{pattern}", re.MULTILINE)


def at_most_one(pattern: re.Pattern[str], text: str, key: str) -> re.Match[str] | None:
    """The match, if any. Raises `ValueError` for a second, which spoils the whole answer."""
    matches = pattern.finditer(text)
    first = next(matches, None)
    if next(matches, None):
        raise ValueError(forged(f"two {key} lines"))
    return first


def only(pattern: re.Pattern[str], text: str) -> str | None:
    """The value on a line that appears exactly once. A forged second one costs only this value."""
    values: list[str] = pattern.findall(text)
    return values[0] if len(values) == 1 and values[0] != "(null)" else None


def forged(what: str) -> str:
    return f"the answer has {what}; a name or comment may be posing as one"


def bytes_of(size: str | None) -> int | None:
    mebibytes = positive(parse_size, size)
    return mebibytes and mebibytes * MIB


def positive(parse: Callable[[str], int], text: str | None) -> int | None:
    """The number, or None if it is unreadable or 0, which Slurm prints for "not scheduled"."""
    try:
        return parse(text or "") or None
    except ValueError:
        return None
