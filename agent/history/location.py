"""Where the history's file is."""

import os

from agent import paths
from agent.config import Config
from agent.node.root import Root


def file_of(config: Config) -> str | None:
    """None if the history is only in memory."""
    if not config.history.on_disk:
        return None
    is_writable = os.access(os.path.dirname(paths.HISTORY), os.W_OK)
    default = paths.HISTORY if is_writable and Root(config.root).is_real else None
    return config.history.file or default
