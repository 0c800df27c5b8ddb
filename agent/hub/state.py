"""The hub's directory: its secrets, and what it last ran with."""

import hmac
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple, get_args

import msgspec

from agent.errors import AgentError, UsageError, cause
from agent.formats.digest import digest
from agent.hub.settings import DEFAULT_LISTEN, Settings
from agent.runtime.files import write_atomically

Role = Literal["node", "login"]  # a node can only add records, and a login node can also ask


class Secret(NamedTuple):
    role: Role
    digest: str


class Remembered(msgspec.Struct, frozen=True, kw_only=True):
    """So that a hub, or a command, that is given no `--database` cannot begin an empty one."""

    listen: str = DEFAULT_LISTEN
    database: str | None = None  # None is the directory's own SQLite file
    certificate: str | None = None  # the site's own


class State:
    def __init__(self, directory: str) -> None:
        self.directory = os.path.abspath(directory)
        self.socket = self._path("hub.sock")
        self.certificate, self.key = self._path("hub.crt"), self._path("hub.key")

    def create(self) -> None:
        """Makes whatever is missing, but for the certificate and the database."""
        try:
            os.makedirs(self.directory, mode=0o755, exist_ok=True)
        except OSError as error:
            raise UsageError(f"{self.directory}: {cause(error)}; choose with --state") from None
        for role in get_args(Role):
            if not os.path.exists(self._path(f"{role}.secrets")):
                self.set_secrets(role, [new_secret()])

    def require(self) -> None:
        if not os.path.exists(self._path("hub.json")):
            raise UsageError(f"no hub has run in {self.directory}; start it, or give --state")

    @contextmanager
    def as_owner(self) -> Iterator[None]:
        """Root acts as the hub's user, who must be able to use the files that are made."""
        self.require()
        owner, gid = os.stat(self.directory), os.getegid()
        if is_borrowed := os.geteuid() == 0 != owner.st_uid:
            os.setegid(owner.st_gid)
            os.seteuid(owner.st_uid)
        try:
            yield
        finally:
            if is_borrowed:
                os.seteuid(0)
                os.setegid(gid)

    def secrets(self, role: Role) -> list[str]:
        """The one in force comes first."""
        path = self._path(f"{role}.secrets")
        if not (found := re.findall(r"[\w-]{32,}", self.read(path), re.ASCII)):
            raise AgentError(f"{path}: it has no secret; remove it, restart the hub, and join anew")
        return found

    def set_secrets(self, role: Role, accepted: list[str]) -> None:
        self.write(self._path(f"{role}.secrets"), "".join(f"{each}\n" for each in accepted))

    def recognize(self, offered: str) -> Secret | None:
        """The files are read each time, so that a change needs no restart."""
        for role in get_args(Role):
            for secret in self.secrets(role):
                if hmac.compare_digest(secret.encode(), offered.encode()):
                    return Secret(role, _digest(secret))
        return None

    def digests_in_force(self) -> list[str]:
        return [_digest(self.secrets(role)[0]) for role in get_args(Role)]

    def digests_accepted(self, role: Role) -> list[str]:
        return list(map(_digest, self.secrets(role)))

    def remembered(self) -> Remembered:
        if not os.path.exists(path := self._path("hub.json")):
            return Remembered()
        try:
            return msgspec.json.decode(self.read(path), type=Remembered)
        except ValueError as error:
            raise UsageError(f"{path}: {error}") from None

    def remember(self, values: Remembered) -> None:
        self.write(self._path("hub.json"), msgspec.json.encode(values).decode() + "\n")

    def database(self, settings: Settings) -> str:
        own = f"sqlite:///{self._path('hub.db')}"
        return settings.database or self.remembered().database or own

    def read(self, path: str) -> str:
        try:
            with open(path, errors="replace") as file:
                return file.read()
        except OSError as error:
            raise AgentError(f"{path}: {cause(error)}") from None

    def write(self, path: str, text: str, mode: int = 0o600) -> None:
        try:
            write_atomically(path, text.encode(), mode)
        except OSError as error:
            raise AgentError(f"cannot write {path}: {cause(error)}") from None

    def _path(self, name: str) -> str:
        return os.path.join(self.directory, name)


def _digest(secret: str) -> str:
    return digest(secret.encode(), 8)


def new_secret() -> str:
    return secrets.token_hex(32)
