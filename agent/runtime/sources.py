"""The one place where a failure is caught, so that it costs only its own source's figures."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from agent.errors import MissingError, SourceError
from agent.records import Emit, InternalError, SourceFailed, SourceRecovered

T = TypeVar("T")

_BUG = "internal error"


class Sources:
    """Which sources are failing, and why. A source gets one line when it fails or recovers."""

    def __init__(self, emit: Emit) -> None:
        self.failures: dict[str, str] = {}
        self._emit = emit
        self._have_worked: set[str] = set()  # of the optional sources

    @property
    def bugs(self) -> list[str]:
        """The errors of the sources that fail through a fault of the agent's own."""
        return [error for error in self.failures.values() if error.startswith(_BUG)]

    @contextmanager
    def isolate(self, source: str, *, optional: bool = False, effect: str = "") -> Iterator[None]:
        """Any exception ends the block, and is reported as this source's failure.

        An optional source whose file has never existed has not failed. `effect` is added to
        the error, to say what follows from it.
        """
        try:
            yield
        except Exception as error:
            if optional and isinstance(error, MissingError) and source not in self._have_worked:
                self.report(source, None)
            else:
                self.fail(source, error, effect)

    def fail(self, source: str, error: Exception, effect: str = "") -> None:
        """Report an exception that is being handled. Any but a `SourceError` is a bug."""
        if isinstance(error, SourceError):
            self.report(source, f"{error}; {effect}" if effect else str(error))
            return
        if not self.failures.get(source, "").startswith(_BUG):
            self._emit(InternalError.of("agent", f"{source}: {traceback.format_exc()}"))
        self.report(source, f"{_BUG} in {source} ({type(error).__name__}); please report it")

    @contextmanager
    def collect(self, source: str, *, optional: bool = False, effect: str = "") -> Iterator[None]:
        """As `isolate`, for a block that reads the whole source: if it succeeds, that recovers."""
        with self.isolate(source, optional=optional, effect=effect):
            yield
            if optional:
                self._have_worked.add(source)
            self.report(source, None)

    def read(self, source: str, reader: Callable[[], T], *, optional: bool = False) -> T | None:
        """What `reader` returns, or None if it fails."""
        with self.collect(source, optional=optional):
            return reader()
        return None

    def report(self, source: str, error: str | None) -> None:
        """Note that `source` has this error now, or none."""
        if error is not None:
            if source not in self.failures:
                self._emit(SourceFailed(source=source, error=error))
            self.failures[source] = error
        elif self.failures.pop(source, None) is not None:
            self._emit(SourceRecovered(source=source))

    def report_once(self, source: str, error: str) -> None:
        """Give a loss its own line. Nothing is blocked, so the source recovers at once."""
        self.report(source, error)
        self.report(source, None)

    def forget(self, source: str) -> None:
        """Drop a source that no longer exists, and so cannot recover."""
        self.failures.pop(source, None)
