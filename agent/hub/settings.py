"""The hub's settings, with their defaults. config/hub.yaml describes them to users."""

import os
import re
from typing import Annotated

from msgspec import Struct

from agent.errors import quoted
from agent.formats.units import parse_duration, parse_retention, parse_switch, parse_text, parse_url

DEFAULT_LISTEN = ":9818"

_YEAR = 365.25 * 86400


def parse_listen(text: str) -> tuple[str, int]:
    """The host and the port of ``head:9818``, ``[::]:9818`` or ``:9818``, which is 0.0.0.0."""
    match = re.fullmatch(r"(?:([\w.-]{0,253})|\[([0-9a-fA-F:.]{2,45})\]):([0-9]{1,5})", text, re.A)
    if not match or int(match[3]) > 65535:
        raise ValueError(f"expected a host and a port, such as head:9818, found {quoted(text)}")
    return match[1] or match[2] or "0.0.0.0", int(match[3])


def checked_listen(text: str) -> str:
    parse_listen(text)
    return text


def parse_database(text: str) -> str:
    """The message leaves the text out, since it can hold a password."""
    if not re.fullmatch(r"postgres(ql)?(\+psycopg)?://\S*|sqlite:///.+", text):
        raise ValueError("expected postgresql://USER@HOST/NAME or sqlite:///FILE")
    file = text.removeprefix("sqlite:///")
    return text if file == text else f"sqlite:///{os.path.abspath(file)}"


def _long_retention(text: str) -> float:
    if years := re.fullmatch(r"([1-9][0-9]?) ?(?:y|years?)", text.lower()):
        return int(years[1]) * _YEAR
    return parse_retention(text)


def _sacct(text: str) -> str:
    try:
        return "auto" if text.lower() == "auto" else "sacct" if parse_switch(text) else "false"
    except ValueError:
        return parse_text(text)


def _person(text: str) -> str:
    if not re.fullmatch(r"[^\s,]+", parse_text(text)):
        raise ValueError(f"expected a list of users such as [alice, 1002], found {quoted(text)}")
    return text


_OptionalText = Annotated[str | None, parse_text]
_Account = Annotated[str, lambda text: parse_text(text).lower()]


class Settings(Struct, frozen=True, kw_only=True):
    listen: Annotated[str | None, checked_listen] = None
    url: tuple[Annotated[str, parse_url], ...] = ()
    database: Annotated[str | None, parse_database] = None
    certificate: _OptionalText = None
    key: _OptionalText = None
    support_group: _OptionalText = None
    account_viewers: dict[_Account, tuple[Annotated[str, _person], ...]] = {}
    sacct: Annotated[str, _sacct] = "auto"
    sacct_interval: Annotated[float, parse_duration] = 60.0
    keep_details: Annotated[float, _long_retention] = _YEAR
    keep_sums: Annotated[float | None, _long_retention] = None

    def __post_init__(self) -> None:
        if bool(self.certificate) != bool(self.key):
            raise ValueError("certificate and key go together")
        if self.keep_sums and self.keep_sums < self.keep_details:
            raise ValueError("keep_sums is shorter than keep_details")
