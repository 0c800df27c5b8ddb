"""The cgroup directories that lead to steps, kept in step with the node's."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from types import MethodType
from typing import Protocol

from asyncinotify import Mask

from agent.errors import SourceError, printable
from agent.node.root import Root
from agent.node.watch import CONTENT, ENTRIES, Chain, Lookout, Watcher
from agent.runtime.sources import Sources
from agent.steps.layouts import BUILT_IN, Layout, Trail
from agent.steps.mounts import UNIFIED, Mounts, only

MAX_DEPTH = 16

_ITSELF: Chain = [("", ENTRIES)]


@dataclass(eq=False, slots=True)
class Directory:
    """One path below the mounts. On v1 it is in several hierarchies, and lives while any has it."""

    path: str
    trails: tuple[Trail, ...]
    identities: dict[str, int] = field(default_factory=dict)  # by mount, in the mounts' order
    lookouts: tuple[Lookout, ...] = ()  # one for each of those
    children: dict[str, "Directory"] = field(default_factory=dict)
    looked_in_round: int = -1

    @property
    def step(self) -> Trail | None:
        """The layout that ends here, if this is a step. No pattern can hide a scheduler's steps."""
        if any(t.depth and not t.is_complete and t.layout in BUILT_IN for t in self.trails):
            return None
        return next((trail for trail in self.trails if trail.is_complete), None)


class Observer(Protocol):
    def appeared(self, directory: Directory, trail: Trail) -> None:
        """There is a new step. It has no identities if it went before it could be seen."""

    def stirred(self, directory: Directory, *, tasks_moved: bool = False) -> None:
        """Something happened in a step: with `tasks_moved`, it filled or emptied."""

    def vanished(self, directory: Directory) -> None:
        """A directory, whether a step or not, is gone from every hierarchy."""

    def rescan(self) -> None:
        """What is being watched is no longer what stands at its path."""


class Tree:
    """Follows the layouts down from the mounts, by rescanning and by inotify in between."""

    def __init__(self, root: Root, watcher: Watcher, sources: Sources, observer: Observer) -> None:
        self.unreadable: dict[str, str] = {}  # each directory that may hide steps, and why
        self._root = root
        self._watcher = watcher
        self._sources = sources
        self._observer = observer
        self._top = Directory("", ())
        self._departed: dict[int, set[str]] = {}  # paths found gone, by the watcher's round

    def aim(self, mounts: Mounts, layouts: Sequence[Layout]) -> bool:
        """Set where `scan` starts. Whether that is new, and so has not been watched."""
        trails = (Trail(layout, only(mounts, layout.only_on)) for layout in layouts)
        before = self._top.trails, self._top.identities
        self._top.trails = tuple(trail for trail in trails if trail.mounts)
        self._settle(self._top, self._identify(self._top))
        return before != (self._top.trails, self._top.identities)

    def scan(self) -> None:
        self._descend(self._top)

    def homes(self) -> dict[str, list[str]]:
        """The schedulers whose directories are here, with or without steps, and where."""
        homes = defaultdict(list)
        directories = [self._top]
        for directory in directories:
            found = [t.layout for t in directory.trails if t.depth == t.layout.home_depth]
            for layout in found:
                homes[layout.scheduler].append(printable(directory.path))
            if not found:
                directories += directory.children.values()
        return dict(homes)

    def _descend(self, directory: Directory) -> None:
        names = dict.fromkeys(directory.children)  # first, so that ends come before starts
        failure = None
        for mount in directory.identities:
            try:
                found = self._root.names(f"{mount}/{directory.path}", directories=True)
                names.update(dict.fromkeys(found))
            except SourceError as error:
                failure = error
        for name in names:
            try:
                self._reconcile(directory, name, deep=True)
            except SourceError as error:
                failure = error
        self._note(directory, failure)

    def _reconcile(self, parent: Directory, name: str, *, deep: bool) -> Directory | None:
        """Bring a child up to date. Returns it if it leads to steps, but was never there to see."""
        path = f"{parent.path}/{name}".lstrip("/")
        ways = (way for trail in parent.trails for way in trail.enter(name, path))
        found = Directory(path, tuple(ways))
        known = parent.children.get(name)
        if path.count("/") >= MAX_DEPTH or not (found.trails or known):
            return None
        identities = self._identify(found)
        if known and _is_same(known, found, identities):
            known.trails = found.trails
            self._refresh(known, identities, deep=deep)
            return None
        if known:
            self._drop(parent.children.pop(name))
        if identities:
            parent.children[name] = found
            self._adopt(found, identities)
        return None if known or identities else found

    def _refresh(self, directory: Directory, identities: dict[str, int], *, deep: bool) -> None:
        has_changed = identities != directory.identities
        self._settle(directory, identities)
        if directory.step is None and (deep or has_changed):
            self._descend(directory)
        elif has_changed:
            self._observer.stirred(directory)

    def _adopt(self, directory: Directory, identities: dict[str, int]) -> None:
        self._settle(directory, identities)
        if trail := directory.step:
            self._observer.appeared(directory, trail)
        else:
            self._descend(directory)

    def _missed(self, directory: Directory) -> None:
        """Account for a directory that was gone again before word of its making came."""
        # That word can come from one hierarchy a round after another's told of its end.
        if any(directory.path in paths for paths in self._recently_departed().values()):
            return
        if trail := directory.step:
            self._observer.appeared(directory, trail)
        elif any(trail.job_path or trail.depth > 1 for trail in directory.trails):
            lost = f"{directory.path} came and went too fast to see its steps"
            self._sources.report("inotify", printable(lost))
        self._drop(directory)

    def _drop(self, directory: Directory) -> None:
        for child in directory.children.values():
            self._drop(child)
        self._settle(directory, {})
        self.unreadable.pop(directory.path, None)
        self._sources.forget(_source(directory))
        self._recently_departed()[self._watcher.rounds].add(directory.path)
        self._observer.vanished(directory)

    def _recently_departed(self) -> dict[int, set[str]]:
        now = self._watcher.rounds
        self._departed = {each: self._departed.get(each, set()) for each in (now - 1, now)}
        return self._departed

    def _note(self, directory: Directory, failure: SourceError | None) -> None:
        self.unreadable.pop(directory.path, None)
        if failure:
            self.unreadable[directory.path] = str(failure)
        self._sources.report(_source(directory), self.unreadable.get(directory.path), private=True)

    def _identify(self, directory: Directory) -> dict[str, int]:
        step = directory.step
        trails = (step,) if step else directory.trails
        mounts = dict.fromkeys(mount for trail in trails for mount in trail.mounts.values())
        found = ((mount, self._root.identity(f"{mount}/{directory.path}")) for mount in mounts)
        return {mount: identity for mount, identity in found if identity is not None}

    def _settle(self, directory: Directory, identities: dict[str, int]) -> None:
        """Note which hierarchies have `directory`, and watch it in each."""
        kept = {}
        for mount, lookout in zip(directory.identities, directory.lookouts, strict=True):
            if identities.get(mount) != directory.identities[mount]:
                lookout.close()
            else:
                kept[mount] = lookout
                if not lookout.in_place:
                    lookout.renew()
        directory.identities = identities
        directory.lookouts = tuple(
            kept.get(mount) or self._lookout(directory, mount) for mount in identities
        )

    def _lookout(self, directory: Directory, mount: str) -> Lookout:
        trail = directory.step
        # v1 has no file that tells of tasks, but there the tasks' own cgroups come and go.
        chain = _ITSELF
        if trail and mount == trail.mounts.get(UNIFIED):
            chain = _to_events(trail.layout.workload)
        # As `partial` would, in a quarter of the memory.
        listener = MethodType(self._step_changed if trail else self._entry_changed, directory)
        return Lookout(self._watcher, f"{mount}/{directory.path}", chain, listener)

    def _entry_changed(self, directory: Directory, name: str | None, mask: Mask) -> None:
        if name is None or Mask.ISDIR not in mask:
            return
        try:
            if _survivors(directory, self._identify(directory)) == {False}:
                self._observer.rescan()
                return
            unseen = self._reconcile(directory, name, deep=False)
        except SourceError as error:
            self._note(directory, error)
            return
        if unseen and mask & (Mask.CREATE | Mask.MOVED_TO):
            self._missed(unseen)

    def _step_changed(self, directory: Directory, name: str | None, mask: Mask) -> None:
        # One look serves all of a round's events: on v1, each task makes several.
        if directory.looked_in_round == self._watcher.rounds and Mask.MODIFY not in mask:
            return
        directory.looked_in_round = self._watcher.rounds
        with suppress(SourceError):  # the next scan tells of it
            # A requeued job's step may already stand at this path, with counters of its own.
            if False not in _survivors(directory, self._identify(directory)):
                self._observer.stirred(directory, tasks_moved=Mask.MODIFY in mask)


@cache
def _to_events(workload: str) -> Chain:
    return [*_ITSELF, (workload, ENTRIES), (f"{workload}/cgroup.events", CONTENT)]


def _survivors(known: Directory, identities: dict[str, int]) -> set[bool]:
    """For the hierarchies that had `known` and have its path now: is it the same directory?"""
    shared = known.identities.keys() & identities.keys()
    return {known.identities[mount] == identities[mount] for mount in shared}


def _is_same(known: Directory, found: Directory, identities: dict[str, int]) -> bool:
    was_step, is_step = known.step, found.step
    if not identities or (was_step and was_step.layout) != (is_step and is_step.layout):
        return False
    # On v1, one job's end and the next one's start can remake a shared parent in one hierarchy.
    survivors = _survivors(known, identities)
    return False not in survivors if is_step else survivors != {False}


def _source(directory: Directory) -> str:
    return printable(f"cgroup /{directory.path}")
