"""A progress bar for slow work, shown only if standard error is a terminal."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager


@contextmanager
def progress(what: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar by an amount. The bar is erased at the end."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return

    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, soft_wrap=True)
    # On the same terminal, output has to pass through rich, which keeps the bar below it.
    with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(what, total=total)
        yield lambda amount: bar.advance(task, amount)


def reading_progress(files: list[str]) -> AbstractContextManager[Callable[[int], None]]:
    """A bar that advances by bytes. It has no end if a file's size is unknown, as that of - is."""
    try:
        total = sum(map(os.path.getsize, files)) or None
    except OSError:
        total = None
    return progress("Reading", total)
