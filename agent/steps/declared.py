"""The declarations that stand now, kept in step with their directory."""

import os
import time
from collections.abc import Callable

from asyncinotify import Mask

from agent.errors import MissingError, SourceError
from agent.node.root import Root
from agent.node.watch import ENTRIES, FINISHED_FILES, Lookout, Watcher
from agent.paths import SNAPSHOT_MARK
from agent.runtime.sources import Sources
from agent.steps import declarations
from agent.steps.declarations import DIRECTORY, Declaration, Subject

_CHAIN = (("", ENTRIES), (os.path.dirname(DIRECTORY), ENTRIES), (DIRECTORY, FINISHED_FILES))


class Declared:
    """Calls `on_change` with each subject that is declared, updated (a declaration) or withdrawn
    (None).
    """

    def __init__(
        self,
        root: Root,
        watcher: Watcher,
        sources: Sources,
        on_change: Callable[[Subject, Declaration | None], None],
    ) -> None:
        self.standing: dict[Subject, Declaration] = {}
        self._root = root
        self._sources = sources
        self._on_change = on_change
        self._expire_seconds = float("inf")
        self._names: list[str] | None = None  # as last listed
        self._stamp: object = None
        self._broken: set[Subject] = set()
        self._lookout = Lookout(watcher, "", _CHAIN, self._entry_changed)

    @property
    def has_directory(self) -> bool:
        return os.path.lexists(self._root.full(DIRECTORY))

    def may_have_changed(self) -> bool:
        """An empty directory needs no scan while what is watched still stands at its path."""
        stamp, self._stamp = self._stamp, self._root.stamp(self._lookout.path)
        return bool(stamp != self._stamp or self._names != [] or self.standing or self._broken)

    def scan(self, expire_seconds: float) -> None:
        is_snapshot = os.path.exists(self._root.full(SNAPSHOT_MARK))  # in which time stands still
        self._expire_seconds = float("inf") if is_snapshot else expire_seconds
        self._lookout.renew()
        self._names = names = self._sources.read("declared", lambda: self._root.names(DIRECTORY))
        if names is not None:
            found = filter(None, map(declarations.subject_of, names))
            for subject in dict.fromkeys([*self.standing, *self._broken, *found]):
                self._reread(subject)

    def _entry_changed(self, name: str | None, mask: Mask) -> None:
        if name is None or Mask.ISDIR in mask:
            if name is None or name in DIRECTORY.split("/"):
                self.scan(self._expire_seconds)
        elif self._lookout.in_place and (subject := declarations.subject_of(name)):
            self._reread(subject, was_written=bool(mask & (Mask.CLOSE_WRITE | Mask.MOVED_TO)))

    def _reread(self, subject: Subject, *, was_written: bool = False) -> None:
        source = f"declared {subject.file}"
        declaration = None
        try:
            age = time.time() - self._root.modified(f"{DIRECTORY}/{subject.file}")
            if age <= self._expire_seconds:
                declaration = declarations.read(self._root, subject)
            self._sources.report(source, None)
        except MissingError:
            self._sources.forget(source)
            if was_written and subject not in self.standing:  # it came and went unread
                self._set(subject, Declaration(instance=os.urandom(8).hex()))
        except SourceError as error:
            self._sources.report(source, str(error), private=True)
            self._broken.add(subject)
            return
        self._broken.discard(subject)
        self._set(subject, declaration)

    def _set(self, subject: Subject, declaration: Declaration | None) -> None:
        before = self.standing.get(subject)
        if before and (declaration is None or declaration.instance != before.instance):
            del self.standing[subject]
            self._on_change(subject, None)
        if declaration and declaration != before:
            self.standing[subject] = declaration
            self._on_change(subject, declaration)
