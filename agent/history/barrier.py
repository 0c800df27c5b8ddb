"""Holds the log's lines back until the history has the starts and ends among them.

Otherwise an agent that is killed could leave a start in the log that no later run knows of, and so
never ends. A hung or failing history is not waited for.
"""

import threading

PATIENCE_SECONDS = 3.0  # on a busy node, opening the file alone can take most of a second


class Barrier:
    def __init__(self) -> None:
        self.count = 0  # the starts and ends that the history has been given
        self._stored = 0
        self._is_open = False
        self._changed = threading.Condition()

    def wait(self) -> None:
        """For the thread that writes the log."""
        with self._changed:
            count = self.count
            if not self._changed.wait_for(
                lambda: self._is_open or self._stored >= count, PATIENCE_SECONDS
            ):
                self._is_open = True

    def stored(self, count: int) -> None:
        with self._changed:
            self._stored, self._is_open = count, False
            self._changed.notify_all()

    def open(self) -> None:
        """Until something is stored again."""
        with self._changed:
            self._is_open = True
            self._changed.notify_all()
