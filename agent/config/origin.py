"""Where a process's settings come from: a file, its drop-ins, and the flags that override them."""

import os
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from agent import paths
from agent.config import layers
from agent.config.layers import Merged
from agent.config.loader import read_layer
from agent.config.settings import Config
from agent.node import kernel
from agent.node.root import Root


class Origin(NamedTuple):
    file: str | None = None
    root: str | None = None
    socket: str | None = None
    interval: float | None = None
    warn: Callable[[str], None] = lambda message: None  # of a file that `load` does not read

    @property
    def drop_in_directory(self) -> str:
        return layers.directory_of(self.file or paths.CONFIG)

    def current_file(self) -> str | None:
        """The file given to `--config`, or else the system config file if it exists."""
        if self.file is None and os.path.lexists(paths.CONFIG):
            return paths.CONFIG
        return self.file

    def load(self) -> Config:
        """Raises `UsageError`."""
        merged = self.merged()
        if merged.warning:
            self.warn(merged.warning)
        return merged.config

    def merged(self, host: str | None = None) -> Merged:
        """For this node, or as it would be for another `host`. Raises `UsageError`."""
        file = self.current_file()
        first = [layer] if file and (layer := read_layer(file)) else []
        entries = layers.entries_beside(file or paths.CONFIG)
        drop_ins = list(filter(layers.is_drop_in, entries))
        if drop_ins and host is None:
            given = first[0].values if first else {}
            host = given.get("host") or kernel.host_name(
                Root(self.root or given.get("root") or "/")
            )
        merged = layers.merge(first, drop_ins, host)
        misnamed = list(filter(layers.is_misnamed, entries))
        return merged._replace(config=self.with_flags(merged.config), misnamed=misnamed)

    def with_flags(self, config: Config) -> Config:
        """`config`, with its settings overridden by the flags."""
        return replace(
            config,
            root=self.root or config.root,
            interval=self.interval or config.interval,
            socket=replace(config.socket, path=self.socket or config.socket.path),
        )
