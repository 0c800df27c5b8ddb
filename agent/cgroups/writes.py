"""Learns which files of a cgroup have been written, such as its limits.

It has an inotify instance of its own, which is read only on a tick and so never wakes the daemon.
The counters that the kernel moves raise no event here.
"""

import errno
import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress

from inotify_simple import INotify

from agent.cgroups.reader import Cgroup
from agent.node.inotify import FINISHED_FILES, Mask

RETRY_SECONDS = 600.0  # after watches were short

# A write to one of these also changes the cgroups below.
_INHERITED = ("cpuset.", "cgroup.subtree_control", "cgroup.freeze", "freezer.state")

Written = dict[Cgroup, frozenset[str]]


class Writes:
    """Finding steps has more need of watches, so it takes at most half of the `max_watches`."""

    def __init__(self, max_watches: int | None) -> None:
        self._most = max_watches // 2 if max_watches else math.inf
        self._inotify: INotify | None = None
        self._watches: dict[Cgroup, list[int]] = {}
        # By watch: each cgroup at or below that directory, and the next name on the way to it.
        self._below: dict[int, dict[Cgroup, str | None]] = defaultdict(dict)
        self._retry_at = 0.0

    def take(self, cgroups: Collection[Cgroup], now: float) -> Written:
        """The names of the files that were written in each, since the last call.

        A cgroup is left out if anything may have changed in it, as when it is new.
        """
        known = (cgroup for cgroup in cgroups if cgroup in self._watches)
        written: Written = dict.fromkeys(known, frozenset())
        self._read_events(written)
        for cgroup in self._watches.keys() - written.keys():
            self._unwatch(cgroup)
        try:
            for cgroup in cgroups:
                if cgroup not in self._watches and now >= self._retry_at:
                    self._watch(cgroup)
        except OSError:
            self.close()
            self._retry_at = now + RETRY_SECONDS
        return written

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()
        self._inotify = None
        self._watches.clear()
        self._below.clear()

    def _read_events(self, written: Written) -> None:
        for watch, mask, _, name in set(self._inotify.read(timeout=0) if self._inotify else ()):
            if mask == Mask.Q_OVERFLOW:
                written.clear()
            for cgroup, next_name in self._below.get(watch, {}).items():
                if next_name is None and mask == Mask.CLOSE_WRITE and cgroup in written:
                    written[cgroup] |= {name}
                # An entry came or went in it or on the way to it, or it inherits what was written.
                elif next_name in (None, name) or not name or name.startswith(_INHERITED):
                    written.pop(cgroup, None)

    def _watch(self, cgroup: Cgroup) -> None:
        if len(self._below) >= self._most:
            raise OSError(errno.ENOSPC, "it has its share of the watches")
        self._inotify = self._inotify or INotify()
        watches = self._watches[cgroup] = []
        for directory, next_name in _way_to(cgroup):
            with suppress(FileNotFoundError, NotADirectoryError):  # its parent tells when it comes
                watch = self._inotify.add_watch(directory, FINISHED_FILES | Mask.CREATE)
                watches.append(watch)
                self._below[watch][cgroup] = next_name

    def _unwatch(self, cgroup: Cgroup) -> None:
        assert self._inotify
        for watch in set(self._watches.pop(cgroup)):
            del self._below[watch][cgroup]
            if not self._below[watch]:
                del self._below[watch]
                with suppress(OSError):  # it went with its directory
                    self._inotify.rm_watch(watch)


def _way_to(cgroup: Cgroup) -> Iterator[tuple[str, str | None]]:
    """Each directory from the top of each hierarchy, with the name of the next."""
    for mount in set(cgroup.mounts.values()):
        directory = cgroup.root.full(mount)
        for name in cgroup.path.split("/"):
            yield directory, name
            directory += f"/{name}"
        yield directory, None
