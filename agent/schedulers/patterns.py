"""The cgroups that a site names in `steps.patterns`, as one more scheduler."""

import re
from collections.abc import Iterable

from agent.cgroups.files import CPU_QUOTA, LIMITS
from agent.cgroups.layout import Layout, Part, one
from agent.schedulers.scheduler import Scheduler

NAME = "cgroup"

_WILDCARDS = {
    "*": ".*",
    "{job}": "(?P<job>.+)",
    "{step}": "(?P<step>.+)",
    "{uid}": "(?P<uid>[0-9]{1,10})",
}


def scheduler_of(patterns: Iterable[str], mount: str) -> Scheduler:
    """A pattern is a path such as ``system.slice/run-{job}.scope``, with or without `mount`."""
    return Scheduler(
        name=NAME,
        layouts=tuple(_layout(pattern, mount) for pattern in patterns),
        limits={**LIMITS, **CPU_QUOTA},
        millicpus=lambda limits, slot: limits.quota_millicpus,
    )


def _layout(pattern: str, mount: str) -> Layout:
    names = pattern.removeprefix(f"{mount}/").split("/")
    return Layout(shown=pattern, parts=tuple(map(_part, names)), is_fallback=True)


def _part(name: str) -> Part:
    words = re.split(r"(\*|\{\w+\})", name)
    return one("".join(_WILDCARDS.get(word, re.escape(word)) for word in words))
