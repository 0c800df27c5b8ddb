"""Follows the directory of declarations, and reports each as it is made, changed and withdrawn."""

import math
import os
import time
from collections.abc import Sequence

from msgspec import Struct

from agent.errors import MissingError, SourceError
from agent.node.inotify import ENTRIES, FINISHED_FILES, Change, Inotify, Mask, Watch
from agent.node.root import Root
from agent.node.turnover import Turnover
from agent.paths import SNAPSHOT_MARK
from agent.runtime.sources import Sources
from agent.schedulers.declared import files
from agent.schedulers.declared.files import DIRECTORY, Declaration, Subject

MAX_PAST_INSTANCES = 4096

_ROUTE = (("", ENTRIES), (os.path.dirname(DIRECTORY), ENTRIES), (DIRECTORY, FINISHED_FILES))
_GIVE_GROUP = "if it is denied, the directory needs the agent's group and its setgid bit"


class Made(Struct, frozen=True):
    """A declaration is new or changed. It is None if its file was gone before it could be read."""

    subject: Subject
    declaration: Declaration | None
    identity: object = None  # tells it from the others that had its file's name
    written_time: float | None = None


class Removed(Struct, frozen=True):
    """A declaration was withdrawn, has expired, or has given way to a new `instance` or owner."""

    subject: Subject
    has_expired: bool = False


Event = Made | Removed


class DeclarationWatcher:
    def __init__(self, root: Root, inotify: Inotify, sources: Sources, *, is_daemon: bool) -> None:
        self._root = root
        self._is_daemon = is_daemon  # a user's command does without the private files
        self._is_snapshot = False
        self._removed_instances: dict[
            tuple[Subject, str], None
        ] = {}  # the instances that have been removed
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
        self._is_snapshot = os.path.exists(self._root.full(SNAPSHOT_MARK))  # its times say nothing
        self._expire_seconds = math.inf if self._is_snapshot else expire_seconds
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
        """The subjects' events, removals first, so that a requeued job's runs never overlap."""
        removed: list[Event] = []
        made: list[Event] = []
        for subject in dict.fromkeys(subjects):
            before, now = self._files.get(subject), self._read(subject)
            if before and not _is_same_run(before, now):
                removed.append(Removed(subject, has_expired=not now and subject in self._files))
                self._removed_instances[subject, before.instance] = None
                if len(self._removed_instances) > MAX_PAST_INSTANCES:
                    del self._removed_instances[next(iter(self._removed_instances))]
            if now and now != before:
                made.append(self._made(subject, now))
        return removed + made

    def _made(self, subject: Subject, declaration: Declaration) -> Made:
        """The event of a declaration. With no new `instance`, its file identifies it."""
        stamp, modified = self._stamps[subject]
        is_unique = (
            declaration.instance and (subject, declaration.instance) not in self._removed_instances
        )
        identity = declaration.instance if is_unique else stamp
        return Made(subject, declaration, identity, None if self._is_snapshot else modified)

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
                    declaration = self._with_private_part(
                        subject, files.read(self._root, subject), stamp
                    )
                    self._stamps[subject] = stamp, modified
            except MissingError:
                self._files.pop(subject, None)
                self._turnover.absent(subject.file)
                self._sources.forget(source)
                self._sources.forget(f"declared {subject.private_file}")
                return None
        if subject not in self._files or (declaration and not _is_same_run(before, declaration)):
            self._turnover.found(subject.file)
        self._files[subject] = declaration
        return declaration

    def _with_private_part(
        self, subject: Subject, public: Declaration, stamp: object
    ) -> Declaration:
        """The declaration with its private fields, or without if their file cannot be read."""
        source, before = f"declared {subject.private_file}", self._files.get(subject)
        if not public.has_private_file:
            return public
        try:
            whole = files.with_private_part(self._root, subject, public)
        except SourceError as error:
            is_changing = self._root.stamp(f"{DIRECTORY}/{subject.file}") != stamp
            if before and before.is_same_run(public) and isinstance(error, MissingError):
                return before
            if self._is_daemon and not is_changing:
                self._sources.report(source, f"{error}; {_GIVE_GROUP}")
            return public
        self._sources.report(source, None)
        return whole


def _is_same_run(before: Declaration | None, now: Declaration | None) -> bool:
    return before is not None and now is not None and before.is_same_run(now)


def _subject_of(change: Change) -> Subject | None:
    is_of_file = change.at_target and Mask.ISDIR not in change.mask
    return files.subject_of(change.name) if change.name and is_of_file else None


def _is_of_directory(change: Change) -> bool:
    """Whether the directory of declarations, or the one above it, has come or gone."""
    return change.name is None or (
        Mask.ISDIR in change.mask and change.name in DIRECTORY.split("/")
    )
