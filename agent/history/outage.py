"""The empty file which tells the next agent that ends were waiting for a history that had failed.

It takes no block, and so can nearly always be made on a full disk.
"""

import os
from contextlib import suppress


class OutageMark:
    def __init__(self, history: str | None) -> None:
        self._path = history and f"{history}.waiting"
        self._is_ours = False

    @property
    def was_left(self) -> bool:
        """By an earlier agent, whose ends were lost."""
        return bool(self._path and not self._is_ours and os.path.exists(self._path))

    def set(self) -> None:
        with suppress(OSError):
            if self._path:
                os.close(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
                self._is_ours = True

    def take_over(self) -> None:
        """Once the earlier agent's loss is on record."""
        self._is_ours |= self.was_left

    def clear(self) -> None:
        if self._path and self._is_ours:
            with suppress(OSError):
                os.unlink(self._path)
            self._is_ours = False
