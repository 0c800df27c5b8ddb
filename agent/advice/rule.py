"""The record that describes a rule of advice, and the finding that a rule gives."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Struct

from agent.advice.submission import Submission
from agent.formats.units import parse_duration, parse_percent, parse_size, parse_switch

Severity = Literal["error", "warning", "info"]  # the gravest first
Subject = Literal["attempt", "run", "submission"]  # in the order in which they are judged

# Returns why the submission does not show what a rule has to know, or None if it does.
Need = Callable[[Submission], str | None]

Percent = Annotated[float, parse_percent]
Seconds = Annotated[float, parse_duration]
Mebibytes = Annotated[int, parse_size]


class Thresholds(Struct, frozen=True, kw_only=True):
    """A rule's section of the config. Each value is annotated with the function that reads it."""

    enabled: Annotated[bool, parse_switch] = True


class Wording(NamedTuple):
    text: str
    options: tuple[str, ...] = ()  # for the next submission, ready to paste
    severity: Severity | None = None  # if it is not the rule's usual one


class Rule(Struct, frozen=True, kw_only=True):
    """`find` is given the submission and the thresholds, and returns a named tuple of figures, or
    None. `say` is given the submission and those figures.

    A rule that `judges` an attempt is given the submission of that attempt alone. One that judges
    a run, which is one node of an attempt, is given that run as well.
    """

    id: str
    severity: Severity
    thresholds: type[Thresholds] = Thresholds
    needs: tuple[Need, ...] = ()
    find: Callable[..., Any]
    say: Callable[[Submission, Any], Wording]
    judges: Subject = "submission"
    # The rules whose findings are only its symptoms. They are dropped, or never applied.
    replaces: tuple[str, ...] = ()
    asks_for_less: bool = False  # so it opens with whatever could not be known, as a condition


class Finding(Struct, frozen=True, kw_only=True):
    rule: str
    severity: Severity
    text: str
    evidence: Mapping[str, Any]
    options: tuple[str, ...]
