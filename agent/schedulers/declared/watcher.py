"""Follows the directory of declarations, and reports each as it is made, changed and withdrawn."""

import math
import os
import time
from collections.abc import Sequence

from msgspec import Struct

from agent.errors import MissingError
from agent.node.inotify import ENTRIES, FINISHED_FILES, Change, Inotify, Mask, Watch
from agent.node.root import Root
from agent.node.turnover import Turnover
from agent.paths import SNAPSHOT_MARK
from agent.runtime.sources import Sources
from agent.schedulers.declared import files
from agent.schedulers.declared.files import DIRECTORY, Declaration, Subject

_ROUTE = (("", ENTRIES), (os.path.dirname(DIRECTORY), ENTRIES), (DIRECTORY, FINISHED_FILES))


class Made(Struct, frozen=True):
    """A declaration is new or changed. It is None if its file was gone before it could be read."""

    subject: Subject
    declaration: Declaration | None


class Removed(Struct, frozen=True):
    """A declaration was withdrawn, has expired, or has given way to a new `instance`."""

    subject: Subject


Event = Made | Removed


class DeclarationWatcher:
    def __init__(self, root: Root, inotify: Inotify, sources: Sources) -> None:
        self._root = root
        self._sources = sources
        self._expire_seconds = math.inf
        self._files: dict[Subject, Declaration | None] = {}  # None if expired or never readable
        self._stamps: dict[Subject, tuple[object, float]] = {}  # at its last reading; its mtime
        self._turnover = Turnover()
        self._watch = Watch(inotify, _ROUTE, tag=self)

    @property
    def has_directory(self) -> bool:
        return os.path.lexists(self._root.full(DIRECTORY))

    def scan(self, expire_seconds: float) -> list[Event]:
        """Read each declaration that has changed or expired, whether or not inotify has said so."""
        is_snapshot = os.path.exists(self._root.full(SNAPSHOT_MARK))  # whose files never expire
        self._expire_seconds = math.inf if is_snapshot else expire_seconds
        self._watch.renew()
        subjects = dict.fromkeys(self._listed())
        return self._read_all([each for each in subjects if not self._is_as_read(each)])

    def update(self, changes: Sequence[Change]) -> list[Event]:
        """Take in one batch from inotify."""
        self._turnover.next_batch()
        ours = [change for change in changes if change.tag is self]
        of_files = [(subject, c.mask) for c in ours if (subject := _subject_of(c))]
        subjects = self._listed() if any(map(_is_of_directory, ours)) else []
        events = self._read_all([*subjects, *(subject for subject, _ in of_files)])
        for subject, mask in of_files:
            if self._turnover.was_missed(subject.file, mask):
                events.append(Made(subject, None))
            if subject not in self._files:
                self._turnover.absent(subject.file)
        return events

    def _listed(self) -> list[Subject]:
        """Those that have a file or had one; none if the directory cannot be read."""
        names = self._sources.read("declared", lambda: self._root.names(DIRECTORY))
        return [] if names is None else [*self._files, *filter(None, map(files.subject_of, names))]

    def _is_as_read(self, subject: Subject) -> bool:
        if subject not in self._stamps:
            return False
        stamp, modified = self._stamps[subject]
        is_same = stamp == self._root.stamp(f"{DIRECTORY}/{subject.file}")
        return is_same and not self._has_expired(modified)

    def _has_expired(self, modified: float) -> bool:
        return time.time() - modified > self._expire_seconds

    def _read_all(self, subjects: list[Subject]) -> list[Event]:
        """Removals come first, so that a requeued job's two runs never seem to overlap."""
        removed: list[Event] = []
        made: list[Event] = []
        for subject in dict.fromkeys(subjects):
            before, now = self._files.get(subject), self._read(subject)
            if before and not _is_same_run(before, now):
                removed.append(Removed(subject))
            if now and now != before:
                made.append(Made(subject, now))
        return removed + made

    def _read(self, subject: Subject) -> Declaration | None:
        """What is declared now. While a file is unreadable, what it last said stands."""
        source, path = f"declared {subject.file}", f"{DIRECTORY}/{subject.file}"
        self._stamps.pop(subject, None)
        declaration = before = self._files.get(subject)
        with self._sources.collect(source):
            try:
                stamp, modified = self._root.stamp(path), self._root.modified(path)
                if self._has_expired(modified):
                    declaration = None
                else:
                    declaration = files.read(self._root, subject)
                    self._stamps[subject] = stamp, modified
            except MissingError:
                self._files.pop(subject, None)
                self._turnover.absent(subject.file)
                self._sources.forget(source)
                return None
        if subject not in self._files or (declaration and not _is_same_run(before, declaration)):
            self._turnover.found(subject.file)
        self._files[subject] = declaration
        return declaration


def _is_same_run(before: Declaration | None, now: Declaration | None) -> bool:
    return before is not None and now is not None and before.instance == now.instance


def _subject_of(change: Change) -> Subject | None:
    is_of_file = change.at_target and Mask.ISDIR not in change.mask
    return files.subject_of(change.name) if change.name and is_of_file else None


def _is_of_directory(change: Change) -> bool:
    """Whether the directory of declarations, or the one above it, has come or gone."""
    return change.name is None or (
        Mask.ISDIR in change.mask and change.name in DIRECTORY.split("/")
    )
