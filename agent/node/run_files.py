"""Writes and removes the small JSON files under `/run` that the agent and its commands share."""

import os
from contextlib import suppress

from agent.errors import AgentError, cause
from agent.formats.json_text import json_line
from agent.node.root import Root
from agent.runtime.files import write_atomically


def write(root: Root, path: str, fields: dict[str, object], mode: int = 0o644) -> None:
    try:
        _make_directory(root, os.path.dirname(path))
        write_atomically(root.full(path), json_line(fields), mode)
    except OSError as error:
        raise AgentError(f"cannot write {root.full(path)}: {cause(error)}") from None


def remove(root: Root, path: str) -> None:
    try:
        with suppress(FileNotFoundError):
            os.unlink(root.full(path))
    except OSError as error:
        raise AgentError(f"cannot remove {root.full(path)}: {cause(error)}") from None


def _make_directory(root: Root, directory: str) -> None:
    for path in (os.path.dirname(directory), directory):
        if root.identity(path) is None:  # which also refuses a link that leads out of the root
            with suppress(FileExistsError):
                os.mkdir(root.full(path))
                os.chmod(root.full(path), 0o755)  # whatever the umask, the agent must read it
