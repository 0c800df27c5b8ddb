"""Follows the layouts down from the mounts, and reports as leaves appear, change and vanish."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from agent.cgroups.layout import Layout, Match, descend, is_unlikely, leaf_among
from agent.cgroups.mounts import UNIFIED, Mounts, only
from agent.errors import SourceError
from agent.node.inotify import CONTENT, ENTRIES, Change, Inotify, Mask, Route, Watch
from agent.node.root import Root
from agent.node.turnover import Turnover

MAX_DEPTH = 16

# A task enters a v1 cgroup only by a write to one of these, and it is frozen by one to the last.
_V1_SIGNS = ("cgroup.procs", "tasks", "freezer.state")


class Appeared(Struct, frozen=True):
    """There is a new leaf. Its `identity` is None if it was gone again before it could be seen."""

    path: str
    match: Match
    mounts: Mounts
    identity: int | None


class Changed(Struct, frozen=True):
    """Something may have happened in a leaf. With `tasks_moved`, it has filled or emptied."""

    path: str
    identity: int
    tasks_moved: bool


class Vanished(Struct, frozen=True):
    """A leaf, or a directory above leaves, is gone from every hierarchy."""

    path: str


class Overlooked(Struct, frozen=True):
    """A directory came and went unseen, and any leaves in it cannot be reported."""

    path: str
    matches: tuple[Match, ...]


class ListingChanged(Struct, frozen=True):
    """A directory can no longer be searched, or with no `error`, can be again."""

    path: str
    error: str | None


Event = Appeared | Changed | Vanished | Overlooked | ListingChanged


@dataclass(eq=False, slots=True)
class _Directory:
    """One path below the mounts. On v1 it is in several hierarchies, and lives while any has it."""

    path: str
    matches: tuple[Match, ...]
    leaf: Match | None = None
    identities: dict[str, int] = field(default_factory=dict)  # by mount, in the mounts' order
    watches: dict[str, list[Watch]] = field(default_factory=dict)  # likewise
    children: dict[str, "_Directory"] = field(default_factory=dict)
    is_dropped: bool = False

    @property
    def is_searched(self) -> bool:
        return self.leaf is None or self.leaf.layout.is_container

    def child(self, name: str) -> "_Directory":
        """A new record for that name, with no matches if it leads to no leaf."""
        path = f"{self.path}/{name}".lstrip("/")
        matches = descend(self.matches, path) if path.count("/") < MAX_DEPTH else ()
        return _Directory(path, matches, leaf_among(matches))


class _Tag(NamedTuple):
    directory: _Directory
    mount: str


class CgroupWatcher:
    """Each leaf gets one `Appeared` and one `Vanished`, however scans and changes interleave."""

    def __init__(self, root: Root, inotify: Inotify) -> None:
        self.unreadable: dict[str, str] = {}  # each directory that may hide leaves, and why
        self._root = root
        self._inotify = inotify
        self._mounts: dict[str | None, Mounts] = {}  # for each value of `Layout.only_on`
        self._top = _Directory("", ())
        self._turnover = Turnover()
        self._events: list[Event] = []
        self._reported: set[_Directory] = set()  # the leaves that are in `_events` already

    def follow(self, mounts: Mounts, layouts: Sequence[Layout]) -> bool:
        """Set what to follow. Returns whether that is new, and so has not been watched."""
        before = self._mounts, self._top.matches, self._top.identities
        self._mounts = {version: only(mounts, version) for version in (None, "v1", "v2")}
        self._top.matches = tuple(Match(each) for each in layouts if self._mounts[each.only_on])
        self._watch(self._top, self._identify(self._top))
        return before != (self._mounts, self._top.matches, self._top.identities)

    def scan(self) -> list[Event]:
        """Walk the whole tree. Every leaf that is still there counts as `Changed`."""
        self._walk(self._top)
        return self._take_events()

    def update(self, changes: Sequence[Change]) -> list[Event]:
        """Take in one batch from inotify. Each directory is read once, however many it has."""
        self._turnover.next_batch()
        leaves: dict[_Directory, bool] = defaultdict(bool)
        entries: dict[tuple[_Directory, str], list[tuple[str, Mask]]] = defaultdict(list)
        for tag, _, name, mask in changes:
            if not isinstance(tag, _Tag):
                continue
            if tag.directory.leaf and (Mask.MODIFY not in mask or name in (None, *_V1_SIGNS)):
                leaves[tag.directory] |= Mask.MODIFY in mask
            if tag.directory.is_searched and name and Mask.ISDIR in mask:
                entries[tag.directory, name].append((tag.mount, mask))
        for leaf, tasks_moved in leaves.items():
            try:
                # A new cgroup may already be at this path, with counters of its own.
                if not leaf.is_dropped and False not in _survivors(leaf, self._identify(leaf)):
                    self._report_change(leaf, tasks_moved=tasks_moved)
            except SourceError as error:  # while its parent is `unreadable`, each tick scans
                self._note_listing(self._find(leaf.path.rpartition("/")[0]) or self._top, error)
        for (parent, name), events in entries.items():
            try:
                self._entry_changed(parent, name, events)
            except SourceError as error:
                self._note_listing(parent, error)
        return self._take_events()

    def homes(self) -> Iterator[tuple[Layout, str]]:
        """Each layout that is in use here, with or without leaves, and the path that shows it."""
        directories = [(self._top, frozenset[Layout]())]
        for directory, above in directories:
            found = [m.layout for m in directory.matches if m.depth == m.layout.home_depth]
            leaves = (child.leaf.layout for child in directory.children.values() if child.leaf)
            found += {each for each in leaves if each.home_depth is None and not each.is_fallback}
            yield from ((layout, directory.path) for layout in found if layout not in above)
            directories += (
                (child, above | set(found))
                for child in directory.children.values()
                if child.is_searched
            )

    def _entry_changed(self, parent: _Directory, name: str, events: list[tuple[str, Mask]]) -> None:
        entry = parent.child(name)
        if not entry.matches:
            return
        if not parent.is_dropped and _survivors(parent, self._identify(parent)) == {False}:
            # Another directory has taken the watched one's path, and perhaps others above it too.
            self._watch(self._top, self._identify(self._top))
            self._walk(self._top)
        before = parent.children.get(name)
        if not parent.is_dropped:
            self._reconcile(parent, name)
        now = parent.children.get(name)
        mounts = self._mounts_of(entry)
        for mount, mask in events:
            if mount not in mounts or not self._turnover.was_missed(entry.path, mask, mount):
                continue
            if entry.leaf and not parent.is_dropped:
                self._report_leaf(entry, entry.leaf)
            elif not now or now is not before:  # else it was remade in one hierarchy only
                self._events.append(Overlooked(entry.path, entry.matches))
        if self._find(entry.path) is None:
            self._turnover.absent(entry.path)

    def _walk(self, directory: _Directory) -> None:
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
                self._reconcile(directory, name)
            except SourceError as error:
                failure = error
        self._note_listing(directory, failure)

    def _reconcile(self, parent: _Directory, name: str) -> None:
        """Bring one child, and all that is below it, up to date with the filesystem."""
        found, known = parent.child(name), parent.children.get(name)
        try:
            identities = self._identify(found)
        except SourceError:
            if not is_unlikely(found.matches, found.path):
                raise
            identities = {}
        if known and _is_same(known, found, identities):
            known.matches, known.leaf = found.matches, found.leaf
            self._watch(known, identities)
            if known.leaf:
                self._report_change(known, tasks_moved=False)
            if known.is_searched:
                self._walk(known)
            return
        if known:
            self._drop(parent.children.pop(name))
        if identities:
            parent.children[name] = found
            self._turnover.found(found.path)
            self._watch(found, identities)
            if found.leaf:
                self._report_leaf(found, found.leaf)
            if found.is_searched:
                self._walk(found)

    def _drop(self, directory: _Directory) -> None:
        for child in directory.children.values():
            self._drop(child)
        directory.children = {}
        directory.is_dropped = True
        self._watch(directory, {})
        self.unreadable.pop(directory.path, None)
        self._turnover.absent(directory.path)
        self._events.append(Vanished(directory.path))

    def _find(self, path: str) -> _Directory | None:
        directory: _Directory | None = self._top
        for name in path.split("/"):
            directory = directory and directory.children.get(name)
        return directory

    def _mounts_of(self, directory: _Directory) -> list[str]:
        matches = (directory.leaf,) if directory.leaf else directory.matches
        mounts = (mount for m in matches for mount in self._mounts[m.layout.only_on].values())
        return list(dict.fromkeys(mounts))

    def _identify(self, directory: _Directory) -> dict[str, int]:
        """The directory's identity in each hierarchy that has it."""

        def read_once() -> dict[str, int]:
            found = ((mount, self._root.identity(f"{mount}/{directory.path}")) for mount in mounts)
            return {mount: identity for mount, identity in found if identity is not None}

        mounts = self._mounts_of(directory)
        # On v1, one pass can come to a hierarchy before the cgroup is made there, and to the next
        # after it is removed. Only a second empty pass shows that it is gone from all.
        return read_once() or (read_once() if len(mounts) > 1 else {})

    def _watch(self, directory: _Directory, identities: dict[str, int]) -> None:
        """Note which hierarchies have `directory`, and watch it in each of them."""
        for mount, watches in list(directory.watches.items()):
            is_stale = identities.get(mount) != directory.identities[mount]
            for watch in directory.watches.pop(mount) if is_stale else watches:
                if is_stale:
                    watch.close()
                elif not watch.is_at_target:
                    watch.renew()
        directory.identities = identities
        for mount in identities.keys() - directory.watches.keys():
            routes, tag = self._routes(directory, mount), _Tag(directory, mount)
            directory.watches[mount] = [Watch(self._inotify, route, tag) for route in routes]

    def _routes(self, directory: _Directory, mount: str) -> list[Route]:
        path = f"{mount}/{directory.path}"
        if not directory.leaf:
            return [[(path, ENTRIES)]]
        if mount != self._mounts["v2"].get(UNIFIED):
            return [[(path, ENTRIES | CONTENT)]]
        workload = path + directory.leaf.layout.workload
        events = f"{workload}/cgroup.events", CONTENT
        if directory.is_searched:
            return [[(path, ENTRIES)], [events]]
        return [[(path, ENTRIES), (workload, ENTRIES), events]]

    def _report_leaf(self, leaf: _Directory, match: Match) -> None:
        self._reported.add(leaf)
        identity = next(iter(leaf.identities.values()), None)
        mounts = self._mounts[match.layout.only_on]
        self._events.append(Appeared(leaf.path, match, mounts, identity))

    def _report_change(self, leaf: _Directory, *, tasks_moved: bool) -> None:
        if leaf not in self._reported:
            self._reported.add(leaf)
            identity = next(iter(leaf.identities.values()))
            self._events.append(Changed(leaf.path, identity, tasks_moved))

    def _note_listing(self, directory: _Directory, failure: SourceError | None) -> None:
        if failure and not (directory.is_dropped or is_unlikely(directory.matches, directory.path)):
            self.unreadable[directory.path] = str(failure)
            self._events.append(ListingChanged(directory.path, str(failure)))
        elif self.unreadable.pop(directory.path, None):
            self._events.append(ListingChanged(directory.path, None))

    def _take_events(self) -> list[Event]:
        events, self._events = self._events, []
        self._reported.clear()
        return events


def _survivors(known: _Directory, identities: dict[str, int]) -> set[bool]:
    """For each hierarchy that had `known` and has its path now: is it the same directory?"""
    shared = known.identities.keys() & identities.keys()
    return {known.identities[mount] == identities[mount] for mount in shared}


def _is_same(known: _Directory, found: _Directory, identities: dict[str, int]) -> bool:
    if not identities or _ids_of(known.leaf) != _ids_of(found.leaf):
        return False
    # On v1, a parent that several leaves share can be removed and remade in just one hierarchy.
    survivors = _survivors(known, identities)
    return False not in survivors if found.leaf else survivors != {False}


def _ids_of(leaf: Match | None) -> object:
    """A leaf is still the same under another layout, if that reads the same ids from its path."""
    return leaf and (leaf.groups, leaf.layout.workload, leaf.layout.is_fallback)
