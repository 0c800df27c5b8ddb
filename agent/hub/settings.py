"""The hub's settings, with their defaults. config/hub.yaml describes them to users."""

import os
import re
import socket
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


def url_of(listen: str, scheme: str = "https") -> str:
    """By which others reach what listens there."""
    host, port = parse_listen(listen)
    host = socket.gethostname() if host in ("0.0.0.0", "::") else host
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"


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


def _web_url(text: str) -> str:
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~/-]*)?", text, re.A | re.I):
        example = "https://portal.example.org/jobs"
        raise ValueError(f"expected an address such as {example}, found {quoted(text)}")
    return text.rstrip("/")


def _loopback(text: str) -> str:
    if parse_listen(text)[0] not in ("127.0.0.1", "::1", "localhost"):
        raise ValueError(f"it has no TLS, so expected 127.0.0.1:PORT, found {quoted(text)}")
    return text


def _header(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]{0,99}", text):
        raise ValueError(f"expected a header such as X-Forwarded-User, found {quoted(text)}")
    return text


_OptionalText = Annotated[str | None, parse_text]
_Account = Annotated[str, lambda text: parse_text(text).lower()]


class WebSettings(Struct, frozen=True, kw_only=True):
    url: Annotated[str | None, _web_url] = None
    listen: Annotated[str | None, _loopback] = None
    proxy_header: Annotated[str | None, _header] = None
    proxy_secret_file: _OptionalText = None

    def __post_init__(self) -> None:
        if bool(self.proxy_header) != bool(self.proxy_secret_file):
            raise ValueError("web.proxy_header and web.proxy_secret_file go together")


class Settings(Struct, frozen=True, kw_only=True):
    listen: Annotated[str | None, checked_listen] = None
    url: tuple[Annotated[str, parse_url], ...] = ()
    database: Annotated[str | None, parse_database] = None
    certificate: _OptionalText = None
    key: _OptionalText = None
    support_group: _OptionalText = None
    account_viewers: dict[_Account, tuple[Annotated[str, _person], ...]] = {}
    slurm_user: Annotated[str, _person] = "slurm"
    web: WebSettings = WebSettings()
    sacct: Annotated[str, _sacct] = "auto"
    sacct_interval: Annotated[float, parse_duration] = 60.0
    keep_details: Annotated[float, _long_retention] = _YEAR
    keep_sums: Annotated[float | None, _long_retention] = None

    def __post_init__(self) -> None:
        if bool(self.certificate) != bool(self.key):
            raise ValueError("certificate and key go together")
        if self.keep_sums and self.keep_sums < self.keep_details:
            raise ValueError("keep_sums is shorter than keep_details")
