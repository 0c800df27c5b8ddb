"""Where each scheduler keeps its jobs and steps below a cgroup mount."""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from agent.errors import printable
from agent.steps.mounts import Mounts

SLICES = r".+\.slice"  # as a part of a layout: any number of systemd slices, one inside another

_SLUID = r"s[0-9A-HJKMNP-TV-Z]{13}"
_SLURM_STEP = r"step_(?P<step>(?:[0-9]+|batch|extern|interactive)(?:\+[0-9]+)?)"
_WILDCARDS = {
    "*": ".*",
    "{job}": "(?P<job>.+)",
    "{step}": "(?P<step>.+)",
    "{uid}": "(?P<uid>[0-9]{1,10})",
}


class Layout(NamedTuple):
    """The path of a step's cgroup, as a regular expression for each directory on the way.

    The groups `job` and, where the path has them, `step`, `uid` and `node` name the step. A
    `sluid` is Slurm's stand-in for a job id.
    """

    scheduler: str
    shown: str  # the path, for people
    parts: tuple[str, ...]
    home_depth: int | None = None  # how many parts it takes to know that the scheduler is here
    only_on: Literal["v1", "v2"] | None = None
    workload: str = ""  # the child cgroup with the tasks and limits, if not the step's own
    runs_once: bool = False  # a step that has emptied is over; others can be given new tasks


class Trail(NamedTuple):
    """How far a path has followed a layout, and the ids that it has shown."""

    layout: Layout
    mounts: Mounts
    depth: int = 0
    job_path: str | None = None
    # The groups of the layout's parts; each is empty until it is met.
    job: str = ""
    sluid: str = ""
    step: str = ""
    uid: str = ""
    node: str = ""

    @property
    def is_complete(self) -> bool:
        return self.depth == len(self.layout.parts)

    def enter(self, name: str, path: str) -> Iterator["Trail"]:
        """The ways on through the child directory `name`, which is at `path`."""
        if self.is_complete:
            return
        part = self.layout.parts[self.depth]
        match = re.fullmatch(part, name)
        if part == SLICES:
            yield from [self] if match else self._replace(depth=self.depth + 1).enter(name, path)
        elif match:
            groups = match.groupdict().items()
            ids: dict[str, Any] = {key: printable(value) for key, value in groups if value}
            job_path = path if "job" in match.re.groupindex else self.job_path
            yield self._replace(depth=self.depth + 1, job_path=job_path, **ids)


BUILT_IN = (
    Layout(
        "slurm",
        "*.slice/*slurmstepd.scope",
        (
            SLICES,
            r"(?:(?P<node>.+)_)?slurmstepd\.scope",
            rf"job_(?P<job>[0-9]+)|(?P<sluid>{_SLUID})",
            _SLURM_STEP,
        ),
        home_depth=2,
        only_on="v2",
        workload="/user",
        runs_once=True,
    ),
    Layout(
        "slurm",
        "slurm*/uid_*",
        (
            r"slurm(?:_(?P<node>.+))?",
            r"uid_(?P<uid>[0-9]{1,10})",
            r"job_(?P<job>[0-9]+)",
            _SLURM_STEP,
        ),
        home_depth=1,
        only_on="v1",
        runs_once=True,
    ),
    Layout(
        "pbs",
        "pbs_jobs.service/job*",
        (r".+\.service", r"jobid|jobs", r"(?!.*\.orphan$)(?P<job>[0-9].*)"),
        home_depth=2,
    ),
    Layout("torque", "torque/*", ("torque", r"(?P<job>[0-9].*)"), home_depth=1),
    Layout(
        "lsf",
        "lsf/*/job.*",
        ("lsf", r".+", r"job\.(?P<job>[0-9]+(?:\[[0-9]+\])?)(?:\..+)?"),
        home_depth=1,
    ),
)


def from_pattern(pattern: str) -> Layout:
    """The layout of a config pattern such as ``system.slice/run-{job}.scope``."""
    parts = (re.split(r"(\*|\{\w+\})", name) for name in pattern.split("/"))
    return Layout(
        "cgroup",
        pattern,
        tuple("".join(_WILDCARDS.get(word, re.escape(word)) for word in part) for part in parts),
    )
