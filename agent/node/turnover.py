"""Notices a file or directory that came and went unread, and notices it exactly once.

A watcher learns what exists by reading the filesystem, which is always ahead of inotify's queue.
So an event for a name that is gone can mean an entry that was missed, or one that was already seen
and has since been removed. On cgroup v1, each hierarchy also sends its own events for one cgroup.
Counting settles it: after N removals of a name in one place, a creation there is its entry N + 1.
"""

from dataclasses import dataclass, field

from agent.node.inotify import Mask

_REMOVAL = Mask.DELETE | Mask.MOVED_FROM


@dataclass(slots=True)
class _Counts:
    entries: int = 0  # that were found, or known to be missed
    removals: dict[str, int] = field(default_factory=dict)  # events, by place


class Turnover:
    def __init__(self) -> None:
        self._counts: dict[str, _Counts] = {}
        self._absent: dict[str, int] = {}  # each name with no entry now, and since which batch
        self._batch = 0

    def next_batch(self) -> None:
        """Call this before each batch of events.

        Once an entry is gone, all of its events are in the kernel's queue. So its counts are of no
        use after the whole queue has been read once more.
        """
        self._batch += 1
        for name in [name for name, since in self._absent.items() if since < self._batch - 1]:
            del self._absent[name], self._counts[name]

    def found(self, name: str) -> None:
        """A new entry with this name has been read."""
        self._counts.setdefault(name, _Counts()).entries += 1
        self._absent.pop(name, None)

    def absent(self, name: str) -> None:
        """No entry has this name now."""
        if name in self._counts:
            self._absent[name] = self._batch

    def was_missed(self, name: str, mask: Mask, place: str = "") -> bool:
        """Count one event, after reading the name. Returns whether its entry was never found."""
        if mask & _REMOVAL:
            if counts := self._counts.get(name):
                counts.removals[place] = counts.removals.get(place, 0) + 1
            return False
        counts = self._counts.setdefault(name, _Counts())
        is_new = counts.removals.get(place, 0) >= counts.entries
        counts.entries += is_new
        return is_new
