"""Finds the step or the job that each process on a GPU is in."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from agent.cgroups.reader import Cgroup
from agent.cgroups.tasks import all_pids_in
from agent.collectors.gpus.messages import Process
from agent.jobs.snapshot import LiveJob, LiveStep


class Consumer(NamedTuple):
    """A job, or one of its steps."""

    job: LiveJob
    step: LiveStep | None = None

    @property
    def key(self) -> str:
        return (self.step or self.job).key

    @property
    def cgroup(self) -> Cgroup | None:
        return (self.step or self.job).cgroup


class Owners:
    """By its cgroup's path. Where /proc hides that, the jobs' own lists of tasks are searched."""

    def __init__(self) -> None:
        self._searched: dict[int, str | None] = {}  # the path in which each pid was found

    def find(
        self, processes: Collection[Process], consumers: Sequence[Consumer]
    ) -> dict[int, Consumer]:
        """Steps come after their jobs in `consumers`, and win where the two share a cgroup."""
        by_path = {consumer.cgroup.path: consumer for consumer in consumers if consumer.cgroup}
        owners = {
            p.pid: consumer for p in processes if (consumer := _innermost(p.cgroups, by_path))
        }
        others = [process for process in processes if process.pid not in owners]
        before = self._searched
        self._searched = {p.pid: before[p.pid] for p in others if p.pid in before}
        if new := {p.pid for p in others if not p.has_left} - before.keys():
            self._searched |= dict.fromkeys(new) | dict(_search(new, by_path))
        found = self._searched.items()
        return owners | {
            pid: consumer for pid, at in found if at and (consumer := _innermost([at], by_path))
        }


def _innermost(cgroups: Sequence[str], by_path: Mapping[str, Consumer]) -> Consumer | None:
    """On v1, some hierarchies may have the job's cgroup and not the step's."""
    paths = []
    for path in cgroups:
        while path and path not in by_path:
            path = path.rpartition("/")[0]
        paths.append(path)
    return by_path.get(max(paths, key=len, default=""))


def _search(pids: set[int], by_path: Mapping[str, Consumer]) -> Iterator[tuple[int, str]]:
    """Jobs come first, so that the last path for a pid is its step's."""
    with_any = set()
    for path, consumer in by_path.items():
        assert consumer.cgroup
        if consumer.cgroup is consumer.job.cgroup or consumer.job in with_any:
            for pid in pids.intersection(all_pids_in(consumer.cgroup)):
                with_any.add(consumer.job)
                yield pid, path
