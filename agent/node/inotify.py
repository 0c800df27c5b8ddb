"""Changes under the root, as the kernel reports them through inotify."""

import errno
from collections.abc import Sequence
from contextlib import suppress
from enum import IntFlag
from typing import NamedTuple

from inotify_simple import INotify, flags

from agent.errors import cause
from agent.node.root import Root


class Mask(IntFlag):
    MODIFY = flags.MODIFY
    CLOSE_WRITE = flags.CLOSE_WRITE
    MOVED_FROM = flags.MOVED_FROM
    MOVED_TO = flags.MOVED_TO
    CREATE = flags.CREATE
    DELETE = flags.DELETE
    UNMOUNT = flags.UNMOUNT
    Q_OVERFLOW = flags.Q_OVERFLOW
    IGNORED = flags.IGNORED
    ONLYDIR = flags.ONLYDIR
    ISDIR = flags.ISDIR
    MOVE = MOVED_FROM | MOVED_TO


ENTRIES = Mask.CREATE | Mask.DELETE | Mask.MOVE | Mask.ONLYDIR
FINISHED_FILES = Mask.CLOSE_WRITE | Mask.DELETE | Mask.MOVE | Mask.ONLYDIR
CONTENT = Mask.MODIFY

MAX_WATCHES = "proc/sys/fs/inotify/max_user_watches"

_LIMITS = {
    errno.ENOSPC: "out of inotify watches; raise fs.inotify.max_user_watches",
    errno.EMFILE: "out of inotify instances; raise fs.inotify.max_user_instances",
}

# The paths that lead to a target, the target last, each with the events to watch for there.
Route = Sequence[tuple[str, Mask]]


class Change(NamedTuple):
    tag: object  # as given to the `Watch`
    at_target: bool  # false if it happened in a directory on the way to the target
    name: str | None  # of the entry that changed; None if the watched path itself did
    mask: Mask


class Batch(NamedTuple):
    """All changes since the last batch, in order, unless the kernel's queue `overflowed`."""

    changes: list[Change]
    overflowed: bool = False


class Inotify:
    """One inotify instance. `error` says why changes may have gone unseen since `resume`."""

    def __init__(self, root: Root) -> None:
        self.error: str | None = None
        self._root = root
        self._instance: INotify | None = None
        self._watches: dict[int, tuple[Watch, bool]] = {}
        # These stay in `_watches` until the next read, so that their queued events are not lost.
        self._removed: list[int] = []

    @property
    def descriptor(self) -> int | None:
        """It is readable when there are changes."""
        return self._instance.fileno() if self._instance else None

    def resume(self) -> None:
        """Start, or try again after an error. The caller then rescans and renews its watches."""
        self.error = None
        try:
            self._instance = self._instance or INotify()
        except OSError as error:
            self._fail(error)

    def close(self) -> None:
        if self._instance:
            self._instance.close()
            self._instance = None

    def read(self) -> Batch:
        """Empty the kernel's queue. It never blocks."""
        overflowed, changes = False, []
        to_renew: dict[Watch, None] = {}
        for added, bits, _, name in self._instance.read(timeout=0) if self._instance else ():
            mask = Mask(bits)
            overflowed |= Mask.Q_OVERFLOW in mask
            if added not in self._watches:
                continue
            watch, at_target = self._watches[added]
            changes.append(Change(watch.tag, at_target, name or None, mask))
            if Mask.IGNORED in mask:
                del self._watches[added]
            if Mask.IGNORED in mask or not at_target:
                to_renew[watch] = None
        while self._removed:  # an overflow can have taken their IN_IGNORED
            self._watches.pop(self._removed.pop(), None)
        for watch in to_renew:
            watch.renew()
        if overflowed:
            self.error = "the kernel's event queue overflowed; rescanning"
        return Batch(changes, overflowed)

    def add(self, path: str, mask: Mask, owner: "Watch", at_target: bool) -> int | None:
        if self._instance is None:
            return None
        try:
            added: int = self._instance.add_watch(self._root.full(path), mask)
        except OSError as error:
            if error.errno in _LIMITS or error.errno == errno.ENOMEM:
                self._fail(error)
            return None
        self._watches[added] = owner, at_target
        return added

    def remove(self, added: int | None, owner: "Watch") -> None:
        """The kernel has one watch for a directory, which a rename can give to another owner."""
        if self._instance and added and added in self._watches and self._watches[added][0] is owner:
            self._removed.append(added)
            with suppress(OSError):  # it went with its directory
                self._instance.rm_watch(added)

    def _fail(self, error: OSError) -> None:
        self.error = f"{_LIMITS.get(error.errno or 0, cause(error))}; rescanning at each tick"


class Watch:
    """Watches the target of a route or, while that does not exist, the nearest path before it."""

    def __init__(self, inotify: Inotify, route: Route, tag: object) -> None:
        self.tag = tag
        self.is_at_target = False
        self._inotify = inotify
        self._route = route
        self._current: int | None = None
        self.renew()

    def renew(self) -> None:
        """Move to whatever is the nearest path now."""
        # Looking twice catches a path that appeared just before its parent was watched.
        while (nearest := self._add_nearest()) != self._current:
            self._inotify.remove(self._current, self)
            self._current = nearest
            if self.is_at_target:
                break

    def close(self) -> None:
        self._route = ()
        self.renew()

    def _add_nearest(self) -> int | None:
        for steps_back, (path, mask) in enumerate(reversed(self._route)):
            self.is_at_target = steps_back == 0
            if added := self._inotify.add(path, mask, self, self.is_at_target):
                return added
        self.is_at_target = False
        return None
