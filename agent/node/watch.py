"""Word from the kernel, through inotify, that something under the root has changed."""

import asyncio
import errno
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from asyncinotify import Inotify, Mask, Watch

from agent.errors import cause
from agent.node.root import Root
from agent.runtime.sources import Sources

ENTRIES = Mask.CREATE | Mask.DELETE | Mask.MOVE | Mask.ONLYDIR
FINISHED_FILES = Mask.CLOSE_WRITE | Mask.DELETE | Mask.MOVE | Mask.ONLYDIR
CONTENT = Mask.MODIFY

_MOST_EVENTS_AT_ONCE = 65536  # four times what the kernel queues by default
_UNNAMED = Path()  # in place of each watch's own, which takes 400 bytes and is never asked for
_LIMITS = {
    errno.ENOSPC: "out of inotify watches; raise fs.inotify.max_user_watches",
    errno.EMFILE: "out of inotify instances; raise fs.inotify.max_user_instances",
}

# Called with the name of the entry that changed, if it was one, and all that happened to it.
Listener = Callable[[str | None, Mask], None]
# Paths as what they add to a common start, each with what is to be watched there.
Chain = Sequence[tuple[str, Mask]]


class Watcher:
    """One inotify instance. `trouble` says why changes may have gone unseen since `resume`."""

    def __init__(self, root: Root, sources: Sources, on_overflow: Callable[[], None]) -> None:
        self.trouble: str | None = None
        self.rounds = 0  # counts up with each batch of events, and each rescan
        self._root = root
        self._sources = sources
        self._on_overflow = on_overflow
        self._inotify: Inotify | None = None
        self._listeners: dict[Watch, Listener] = {}

    def resume(self) -> None:
        """Start, or try again after trouble. The caller then rescans and renews its lookouts."""
        self.trouble = None
        self.rounds += 1
        if self._inotify is None:
            try:
                self._inotify = Inotify(sync_timeout=0)
            except OSError as error:
                self._note(error)
            else:
                asyncio.get_running_loop().add_reader(self._inotify.fd, self.deliver)

    def close(self) -> None:
        if self._inotify is not None:
            asyncio.get_running_loop().remove_reader(self._inotify.fd)
            self._inotify.close()
            self._inotify = None

    def deliver(self) -> None:
        """Tell the listeners what has happened, once for each entry."""
        changes: dict[tuple[Watch, str | None], Mask] = {}
        overflowed = False
        events = list(islice(self._inotify or (), _MOST_EVENTS_AT_ONCE))
        if len(events) == _MOST_EVENTS_AT_ONCE:
            asyncio.get_running_loop().call_soon(self.deliver)
        self.rounds += bool(events)
        for event in events:
            overflowed |= Mask.Q_OVERFLOW in event.mask
            if event.watch is not None:
                entry = (event.watch, event.name.name if event.name else None)
                changes[entry] = changes.get(entry, event.mask) | event.mask
        if overflowed:
            self._report("the kernel's event queue overflowed; rescanning")
        for (watch, name), mask in changes.items():
            if listener := self._listeners.get(watch):
                listener(name, mask)
        if overflowed:
            self._on_overflow()

    def add(self, path: str, mask: Mask, listener: Listener) -> Watch | None:
        if self._inotify is None:
            return None
        try:
            watch = self._inotify.add_watch(self._root.full(path), mask)
        except OSError as error:
            if error.errno in _LIMITS or error.errno == errno.ENOMEM:
                self._note(error)
            return None
        watch.path = _UNNAMED
        self._listeners[watch] = listener
        return watch

    def remove(self, watch: Watch | None) -> None:
        if watch and self._listeners.pop(watch, None) and self._inotify:
            with suppress(OSError):  # it went with its directory
                self._inotify.rm_watch(watch)

    def _note(self, error: OSError) -> None:
        reason = _LIMITS.get(error.errno or 0, cause(error))
        self._report(f"{reason}; rescanning at each tick")

    def _report(self, trouble: str) -> None:
        self.trouble = f"{trouble}, so short steps may be missing"
        self._sources.report("inotify", self.trouble)


class Lookout:
    """Watches the last of a chain of paths, or while that is not there, the nearest before it."""

    __slots__ = ("_chain", "_listener", "_place", "_top", "_watch", "_watcher")

    def __init__(self, watcher: Watcher, top: str, chain: Chain, listener: Listener) -> None:
        self._watcher = watcher
        self._top = top
        self._chain = chain
        self._listener = listener
        self._watch: Watch | None = None
        self._place = -1  # in the chain; -1 if nothing is watched
        self.renew()

    @property
    def in_place(self) -> bool:
        return self._place == len(self._chain) - 1

    @property
    def path(self) -> str:
        """The one that is watched, or if none could be, the last."""
        return self._top + self._chain[self._place][0]

    def __call__(self, name: str | None, mask: Mask) -> None:
        """It is its own watch's listener."""
        if not self.in_place or Mask.IGNORED in mask:
            self.renew()
        self._listener(name, mask)

    def renew(self) -> None:
        # Looking twice catches a path that appeared just before its parent was watched.
        while (nearest := self._nearest()) is not self._watch:
            self._watcher.remove(self._watch)
            self._watch = nearest
            if self.in_place:
                break

    def close(self) -> None:
        self._watcher.remove(self._watch)

    def _nearest(self) -> Watch | None:
        for place, (path, mask) in reversed(list(enumerate(self._chain))):
            if watch := self._watcher.add(self._top + path, mask, self):
                self._place = place
                return watch
        self._place = -1
        return None
