"""Slurm's hostlist expressions, such as ``gpu[01-16,20],login1``."""

import math
import re
import string
from collections.abc import Iterable, Iterator
from itertools import groupby, product

from agent.errors import quoted

MAX_RANGE = 65536  # Slurm's own limit
MAX_HOSTS = 1_000_000
MAX_NAME = 255

# Each repeat costs the matcher memory. A name within the limit needs fewer than this bound.
_ITEM = re.compile(rf"(?:[^\s,\[]+|\[[^\]]*\]?){{1,{4 * MAX_NAME}}}")
_BRACKET = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")

_Bracket = list[tuple[range, int]]  # each range, with the width that its numbers are padded to


def expand(expression: str) -> list[str]:
    """The hosts, in Slurm's order and with duplicates kept. Raises `ValueError`."""
    count(expression)
    return list(hosts_of(expression))


def count(expression: str) -> int:
    """How many hosts there are, without expanding them. Raises `ValueError`, also for too many."""
    total = 0
    for item in _ITEM.finditer(expression):
        _, brackets = _parse(item[0])
        total += math.prod(sum(len(numbers) for numbers, _ in bracket) for bracket in brackets)
        if total > MAX_HOSTS:
            raise _too_many(expression)
    return total


def hosts_of(expression: str) -> Iterator[str]:
    """As `expand`, one host at a time, for an expression that `count` has accepted."""
    for item in _ITEM.finditer(expression):
        yield from _hosts(*_parse(item[0]))


def fold(hosts: Iterable[str]) -> str:
    """One expression for `hosts`, in their order and with their duplicates."""
    items: list[str] = []
    for (prefix, is_numbered), names in groupby(
        map(_split, hosts), lambda name: (name[0], bool(name[1]))
    ):
        numbers = [digits for _, digits in names]
        if is_numbered and len(numbers) > 1:
            items.append(f"{prefix}[{','.join(_ranges(numbers))}]")
        else:
            items += (prefix + digits for digits in numbers)
    return ",".join(items)


def in_order(hosts: Iterable[str]) -> list[str]:
    """Slurm's sorted order, without duplicates."""

    def rank(host: str) -> tuple[object, ...]:
        prefix, digits = _split(host)
        return natural(prefix), prefix, len(digits), digits

    return sorted(set(hosts), key=rank)


def short_name(host: str) -> str:
    return host.partition(".")[0].lower()


def natural(text: str) -> str:
    """A natural-sort key: numbers within the text sort by value."""
    return re.sub(r"0*([0-9]{1,99})", lambda number: f"0{chr(len(number[1]))}{number[1]}", text)


def node_order(host: str) -> str:
    """The sort key of the controller's table of nodes.

    Numbers sort by value, but one with a leading zero sorts digit by digit, before the rest.
    """

    def key(number: re.Match[str]) -> str:
        digits = number[0]
        return f"{digits}\0" if digits.startswith("0") else f"1{chr(len(digits))}{digits}"

    return re.sub(r"[0-9]+", key, host)


def _split(host: str) -> tuple[str, str]:
    """The prefix, and the trailing digits if a bracket could hold them."""
    prefix = host.rstrip(string.digits)
    return (prefix, host[len(prefix) :]) if len(host) - len(prefix) <= 18 else (host, "")


def _ranges(numbers: list[str]) -> Iterator[str]:
    low = high = numbers[0]
    for number in [*numbers[1:], ""]:
        if number != str(int(high) + 1).zfill(len(low)) or int(number) - int(low) >= MAX_RANGE:
            yield low if low == high else f"{low}-{high}"
            low = number
        high = number


def contains(expression: str, host: str) -> bool:
    """Whether `host` is in the hostlist, without expanding it. Raises `ValueError`."""
    return any(_matches(host, *_parse(item[0])) for item in _ITEM.finditer(expression))


def _matches(host: str, texts: list[str], brackets: list[_Bracket]) -> bool:
    rests = {host}  # the unmatched rest of the name, for each possible match so far
    for text, bracket in zip(texts, brackets, strict=False):
        rests = {
            rest[end:]
            for rest in (rest[len(text) :] for rest in rests if rest.startswith(text))
            for end in range(1, len(rest) - len(rest.lstrip(string.digits)) + 1)
            for numbers, width in bracket
            if (number := int(rest[:end])) in numbers and f"{number:0{width}}" == rest[:end]
        }
    return texts[-1] in rests


def _parse(item: str) -> tuple[list[str], list[_Bracket]]:
    if len(item) <= MAX_NAME and "[" not in item and "]" not in item:
        return [item], []
    if item.count(",") >= MAX_HOSTS:
        raise _too_many(item)
    pieces = _BRACKET.split(item)
    texts = pieces[::2]
    if any("[" in text or "]" in text for text in texts):
        raise ValueError(f"{quoted(item)} has a bracket without its partner")
    brackets = [[_range(text, item) for text in inside.split(",")] for inside in pieces[1::2]]
    digits = (max(max(width, len(str(span[-1]))) for span, width in each) for each in brackets)
    if sum(map(len, texts)) + sum(digits) > MAX_NAME:
        raise ValueError(f"{quoted(item)} names a host of more than {MAX_NAME} characters")
    return texts, brackets


def _too_many(expression: str) -> ValueError:
    return ValueError(f"{quoted(expression)} names more than the limit of {MAX_HOSTS:,} hosts")


def _range(text: str, item: str) -> tuple[range, int]:
    if not (match := _RANGE.fullmatch(text)):
        raise ValueError(f"{quoted(item)}: expected a number or a range, found {quoted(text)}")
    numbers = range(int(match[1]), int(match[2] or match[1]) + 1)
    if not numbers:
        raise ValueError(f"{quoted(item)}: the range {text} runs backwards")
    if len(numbers) > MAX_RANGE:
        raise ValueError(f"{quoted(item)}: the range {text} is over the limit of {MAX_RANGE:,}")
    return numbers, len(match[1])


def _hosts(texts: list[str], brackets: list[_Bracket]) -> Iterable[str]:
    if not brackets:
        return texts
    *earlier, last = (
        [f"{text}{number:0{width}}" for numbers, width in bracket for number in numbers]
        for text, bracket in zip(texts, brackets, strict=False)
    )
    # In Slurm the last bracket varies fastest, then the first, then the second, and so on.
    heads = ("".join(reversed(head)) for head in product(*reversed(earlier)))
    return (head + tail + texts[-1] for head in heads for tail in last)
