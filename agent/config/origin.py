"""Where a process's settings come from: a file, and the flags that override it."""

import os
from typing import NamedTuple

from msgspec.structs import replace

from agent import paths
from agent.config.loader import load
from agent.config.settings import Config


class Origin(NamedTuple):
    file: str | None = None
    root: str | None = None
    socket: str | None = None
    interval: float | None = None

    def current_file(self) -> str | None:
        """The file given to `--config`, or else the system config file if it exists."""
        if self.file is None and os.path.lexists(paths.CONFIG):
            return paths.CONFIG
        return self.file

    def load(self) -> Config:
        """Raises `UsageError`."""
        return self.with_flags(load(self.current_file()))

    def with_flags(self, config: Config) -> Config:
        """`config`, with its settings overridden by the flags."""
        return replace(
            config,
            root=self.root or config.root,
            interval=self.interval or config.interval,
            socket=replace(config.socket, path=self.socket or config.socket.path),
        )
