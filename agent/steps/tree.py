"""The cgroup directories that lead to steps, kept in step with the node's."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol

from asyncinotify import Mask

from agent.errors import SourceError, printable
from agent.node.root import Root
from agent.node.sources import Sources
from agent.node.watch import CONTENT, ENTRIES, Lookout, Watcher
from agent.steps.layouts import SLICES, Layout
from agent.steps.mounts import UNIFIED, Mounts, only

MAX_DEPTH = 16


class Trail(NamedTuple):
    """How far a path has followed a layout, and the ids that it has shown."""

    layout: Layout
    mounts: Mounts
    depth: int
    ids: dict[str, str]
    job_path: str | None

    def enter(self, name: str, path: str) -> Iterator["Trail"]:
        """The ways on through the child directory `name`, which is at `path`."""
        part = self.layout.parts[self.depth]
        match = re.fullmatch(part, name)
        if part == SLICES:
            yield from [self] if match else self._replace(depth=self.depth + 1).enter(name, path)
        elif match:
            ids = {key: printable(value) for key, value in match.groupdict().items() if value}
            job_path = path if "job" in match.re.groupindex else self.job_path
            yield self._replace(depth=self.depth + 1, ids=self.ids | ids, job_path=job_path)


@dataclass(eq=False)
class Directory:
    """One path below the mounts. On v1 it is in several hierarchies, and lives while any has it."""

    path: str
    trails: list[Trail]
    identities: dict[str, int] = field(default_factory=dict)  # by mount, in the mounts' order
    lookouts: dict[str, Lookout] = field(default_factory=dict)
    children: dict[str, "Directory"] = field(default_factory=dict)

    @property
    def step(self) -> Trail | None:
        """The layout that ends here, if this is a step."""
        return next((t for t in self.trails if t.depth == len(t.layout.parts)), None)


class Observer(Protocol):
    def appeared(self, directory: Directory, trail: Trail) -> None:
        """There is a new step. It has no identities if it went before it could be seen."""

    def stirred(self, directory: Directory) -> None:
        """A step's tasks may have come or gone."""

    def vanished(self, directory: Directory) -> None:
        """A directory, whether a step or not, is gone from every hierarchy."""


class Tree:
    """Follows the layouts down from the mounts, by rescanning and by inotify in between."""

    def __init__(self, root: Root, watcher: Watcher, sources: Sources, observer: Observer) -> None:
        self._root = root
        self._watcher = watcher
        self._sources = sources
        self._observer = observer
        self._top = Directory("", [])
        self._departed: dict[int, set[str]] = {}  # paths found gone, by the watcher's round

    def scan(self, mounts: Mounts, layouts: Sequence[Layout]) -> None:
        trails = (Trail(layout, only(mounts, layout.only_on), 0, {}, None) for layout in layouts)
        self._top.trails = [trail for trail in trails if trail.mounts]
        identities = self._identify(self._top)
        if identities != self._top.identities:
            self._settle(self._top, {})  # other mounts, so the watches are on the wrong ones
        self._settle(self._top, identities)
        self._descend(self._top)

    def _descend(self, directory: Directory) -> None:
        source = _source(directory.path)
        names = dict.fromkeys(directory.children)  # first, so that ends come before starts
        try:
            for mount in directory.identities:
                found = self._root.names(f"{mount}/{directory.path}", directories=True)
                names.update(dict.fromkeys(found))
        except SourceError as error:
            self._sources.report(source, str(error))
            return
        self._sources.report(source, None)
        for name in names:
            self._reconcile(directory, name, deep=True)

    def _reconcile(
        self, parent: Directory, name: str, *, deep: bool = False, was_made: bool = False
    ) -> None:
        """Bring one child of `parent` up to date, and with `deep` all that is below it."""
        path = f"{parent.path}/{name}".lstrip("/")
        trails = [way for trail in parent.trails for way in trail.enter(name, path)]
        known = parent.children.get(name)
        if path.count("/") >= MAX_DEPTH or not (trails or known):
            return
        child = Directory(path, trails)
        try:
            identities = self._identify(child)
        except SourceError as error:
            self._sources.report(_source(path), str(error))
            return

        if known and _is_same(known, child, identities):
            has_changed = identities != known.identities
            known.trails = trails
            self._settle(known, identities)
            if known.step:
                self._sources.report(_source(path), None)
                if has_changed:
                    self._observer.stirred(known)
            elif deep or has_changed:
                self._descend(known)
            return
        if known:
            self._drop(parent.children.pop(name))
        if identities:
            parent.children[name] = child
            self._settle(child, identities)
            if trail := child.step:
                self._observer.appeared(child, trail)
            else:
                self._descend(child)
        elif was_made and not known and not self._has_just_departed(path):
            self._missed(child)

    def _missed(self, directory: Directory) -> None:
        """Account for a directory that was gone again before word of its making came."""
        if trail := directory.step:
            self._observer.appeared(directory, trail)
        elif any(trail.job_path for trail in directory.trails):
            lost = f"{directory.path} came and went too fast to see its steps"
            self._sources.report("inotify", printable(lost))
        self._drop(directory)

    def _has_just_departed(self, path: str) -> bool:
        """Word of a directory's making in another hierarchy can come a round after its end."""
        return any(path in self._departed.get(self._watcher.rounds - ago, ()) for ago in (0, 1))

    def _identify(self, directory: Directory) -> dict[str, int]:
        trails = [directory.step] if directory.step else directory.trails
        mounts = dict.fromkeys(mount for trail in trails for mount in trail.mounts.values())
        found = ((mount, self._root.identity(f"{mount}/{directory.path}")) for mount in mounts)
        return {mount: identity for mount, identity in found if identity is not None}

    def _settle(self, directory: Directory, identities: dict[str, int]) -> None:
        """Note which hierarchies have `directory`, and watch it in each."""
        directory.identities = identities
        for mount in directory.lookouts.keys() - identities.keys():
            directory.lookouts.pop(mount).close()
        for mount in identities:
            if (lookout := directory.lookouts.get(mount)) is None:
                directory.lookouts[mount] = self._lookout(directory, mount)
            elif not lookout.in_place:
                lookout.renew()

    def _lookout(self, directory: Directory, mount: str) -> Lookout:
        path = f"{mount}/{directory.path}"
        chain = [(path, ENTRIES)]
        if (trail := directory.step) is None:
            return Lookout(self._watcher, chain, partial(self._entry_changed, directory))
        # v1 has no file that tells of tasks, but there the tasks' own cgroups come and go.
        if mount == trail.mounts.get(UNIFIED):
            workload = path + trail.layout.workload
            chain += [(workload, ENTRIES), (f"{workload}/cgroup.events", CONTENT)]
        return Lookout(self._watcher, chain, partial(self._step_changed, directory, mount))

    def _entry_changed(self, directory: Directory, name: str | None, mask: Mask) -> None:
        if name is not None and Mask.ISDIR in mask:
            self._reconcile(directory, name, was_made=bool(mask & (Mask.CREATE | Mask.MOVED_TO)))

    def _step_changed(self, directory: Directory, mount: str, *_: object) -> None:
        # A requeued job's step may already stand at this path, with counters of its own.
        try:
            identity = self._root.identity(f"{mount}/{directory.path}")
        except SourceError:
            return
        if identity in (None, directory.identities.get(mount)):
            self._observer.stirred(directory)

    def _drop(self, directory: Directory) -> None:
        for child in directory.children.values():
            self._drop(child)
        self._settle(directory, {})
        self._sources.forget(_source(directory.path))
        now = self._watcher.rounds
        self._departed = {past: self._departed.get(past, set()) for past in (now - 1, now)}
        self._departed[now].add(directory.path)
        self._observer.vanished(directory)


def _is_same(known: Directory, found: Directory, identities: dict[str, int]) -> bool:
    shared = known.identities.keys() & identities.keys()
    return (
        bool(identities)
        and all(known.identities[mount] == identities[mount] for mount in shared)
        and (known.step and known.step.layout) == (found.step and found.step.layout)
    )


def _source(path: str) -> str:
    return printable(f"cgroup /{path}")
