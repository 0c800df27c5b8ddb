"""What the reader needs of each vendor."""

from collections.abc import Sequence
from typing import Protocol

from agent.collectors.gpus.messages import Device, Xid
from agent.errors import SourceError


class DriverError(SourceError):
    """None of a vendor's GPUs can be read. With a `problem`, the node is also unhealthy."""

    def __init__(self, message: str, problem: str | None = None) -> None:
        super().__init__(message)
        self.problem = problem


class Gpu(Protocol):
    known: Device  # what it is, as far as that has been learned

    @property
    def call(self) -> str:
        """The last call that was begun: the one that hangs, if `read` does."""

    def read(self, now: float, *, with_condition: bool) -> list[Device]:
        """The GPU and then its instances. It runs on a thread of its own, and may never return."""


class Vendor(Protocol):
    """Its module has `open_gpus(request, trace)`, which returns one or raises `DriverError`."""

    @property
    def gpus(self) -> Sequence[Gpu]: ...

    @property
    def errors(self) -> list[str]:
        """What kept some figures from being read the last time."""

    def prepare(self) -> None:
        """Read what all of its GPUs have in common, before each of them is read."""

    def unlisted(self) -> list[Device]:
        """The GPUs that its driver has, but leaves out of `gpus`. For after they have been read."""

    def xids(self) -> list[Xid]:
        """Those since the last call. It does not wait."""

    def close(self) -> None: ...
