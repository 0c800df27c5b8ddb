"""Describes where cgroups of interest are, and matches paths against that one name at a time."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

from agent.errors import printable


class Part(NamedTuple):
    """The pattern of one directory's name. Its named groups are kept in the `Match`."""

    pattern: re.Pattern[str]
    repeats: bool


def one(pattern: str) -> Part:
    return Part(re.compile(pattern), repeats=False)


def any_number_of(pattern: str) -> Part:
    """No such directory, or several inside each other. It cannot be a layout's last part."""
    return Part(re.compile(pattern), repeats=True)


def anywhere() -> Part:
    """Any directories, such as a container's, but for those in which users make their own."""
    return any_number_of(r"(?!user@[0-9]+\.service$).+")


class Layout(Struct, frozen=True, kw_only=True, eq=False):
    """The path from a cgroup mount to a leaf: a cgroup to report, and not to search below."""

    shown: str  # the path, for people
    parts: tuple[Part, ...]
    # After this many parts, the layout is known to be in use. With None, only a leaf shows that.
    home_depth: int | None = None
    only_on: Literal["v1", "v2"] | None = None
    workload: str = ""  # the leaf's child that has the tasks and limits, such as "/user"
    is_container: bool = False  # its leaves are searched too, for those of other layouts
    is_fallback: bool = False  # it never takes a directory that another layout is following


class Group(NamedTuple):
    name: str
    value: str
    path: str  # of the directory in whose name it matched


class Match(Struct, frozen=True):
    """One way in which a path matches the first `depth` parts of a layout."""

    layout: Layout
    depth: int = 0
    groups: tuple[Group, ...] = ()

    @property
    def is_complete(self) -> bool:
        return self.depth == len(self.layout.parts)

    @property
    def is_at_home(self) -> bool:
        """Whether the path is known to be its layout's, and not only on the way there."""
        return self.depth >= (self.layout.home_depth or len(self.layout.parts))

    def group(self, name: str) -> Group | None:
        return next((group for group in self.groups if group.name == name), None)


def descend(matches: Iterable[Match], path: str) -> tuple[Match, ...]:
    """The matches of the directory at `path`, given those of its parent.

    A name can fit both a repeated part and the part after it. Both ways are followed, which finds
    whatever backtracking would.
    """
    return tuple(dict.fromkeys(way for match in matches for way in _ways_on(match, path)))


def is_unlikely(matches: Iterable[Match], path: str) -> bool:
    """Whether a directory is followed only since a leaf could be anywhere, as most services are."""
    return bool(path) and not path.endswith(".slice") and not any(each.depth for each in matches)


def leaf_among(matches: tuple[Match, ...]) -> Match | None:
    """The match that makes a directory a leaf, if one does. Earlier layouts win."""
    is_taken = any(match.is_at_home and not match.layout.is_fallback for match in matches)
    complete = (match for match in matches if match.is_complete)
    return next((match for match in complete if not (is_taken and match.layout.is_fallback)), None)


def _ways_on(match: Match, path: str) -> Iterator[Match]:
    name = path.rpartition("/")[2]
    for depth, part in enumerate(match.layout.parts[match.depth :], match.depth):
        if found := part.pattern.fullmatch(name):
            named = found.groupdict().items()
            groups = tuple(Group(key, printable(value), path) for key, value in named if value)
            yield Match(match.layout, depth if part.repeats else depth + 1, match.groups + groups)
        if not part.repeats:
            break
