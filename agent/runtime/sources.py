"""Keeps one failing source from costing more than its own figures, and says so once."""

from collections.abc import Callable
from typing import TypeVar

from agent.errors import MissingError, SourceError
from agent.records import Emit, SourceFailed, SourceRecovered

T = TypeVar("T")


class Sources:
    """Which sources are failing, and why. Each turn, to bad or back to good, is one record."""

    def __init__(self, emit: Emit) -> None:
        self.failures: dict[str, str] = {}
        self.private: set[str] = set()  # the failing ones that are some user's job's
        self._emit = emit
        self._have_worked: set[str] = set()

    def read(self, source: str, reader: Callable[[], T], *, optional: bool = False) -> T | None:
        """What `reader` gives, or None. An optional source that was never there has not failed."""
        try:
            value = reader()
        except SourceError as error:
            never_there = isinstance(error, MissingError) and source not in self._have_worked
            self.report(source, None if optional and never_there else str(error))
            return None
        self._have_worked.add(source)
        self.report(source, None)
        return value

    def report(self, source: str, error: str | None, *, private: bool = False) -> None:
        """Note that `source` has this error now, or none."""
        if error is not None:
            if private:
                self.private.add(source)
            if source not in self.failures:
                self._emit(SourceFailed(source=source, error=error))
            self.failures[source] = error
        elif source in self.failures:
            self._emit(SourceRecovered(source=source))
            self.forget(source)

    def forget(self, source: str) -> None:
        """Drop a source that no longer exists, and so cannot recover."""
        self.failures.pop(source, None)
        self.private.discard(source)
