"""Counts, sizes, times and addresses as people write them, in flags, queries and config.

Each parser raises `ValueError` with a message that says what it expected.
"""

import math
import re
from contextlib import suppress

from agent.errors import quoted

KIB = 1024
MIB = 1024 * KIB
JOULES_A_KWH = 3.6e6

_AMOUNT = re.compile(r"([0-9]{1,15}(?:\.[0-9]{0,15})?|\.[0-9]{1,15}) ?([a-z]*)")
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_SECONDS |= {
    word + plural: _SECONDS[word[0]]
    for word in ("second", "minute", "hour", "day", "week")
    for plural in ("", "s")
}
_MEBIBYTES = {"": 1.0} | {
    prefix + suffix: 1024.0**power
    for power, prefix in enumerate("kmgt", start=-1)
    for suffix in ("", "b", "ib")
}
_SWITCH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_MAX_MEBIBYTES = 2**40
_MIN_SECONDS, _MAX_SECONDS = 0.01, 366 * 86400


def parse_text(text: str) -> str:
    if not text or not text.isprintable() or len(text) > 4096:
        raise ValueError(f"expected one line of 1 to 4096 characters, found {quoted(text)}")
    return text


def parse_switch(text: str) -> bool:
    if text.lower() not in _SWITCH:
        raise ValueError(f"expected true or false, found {quoted(text)}")
    return _SWITCH[text.lower()]


def parse_count(text: str) -> int:
    """A whole number that fits Slurm's 32 bits."""
    if not re.fullmatch(r"[0-9]{1,10}", text.strip()) or int(text) >= 2**32:
        raise ValueError(f"expected a whole number from 0 to {2**32 - 1}, found {quoted(text)}")
    return int(text)


def parse_positive(text: str) -> int:
    """A count that is not 0."""
    if (count := parse_count(text)) == 0:
        raise ValueError("expected 1 or more, found 0")
    return count


def parse_percent(text: str) -> float:
    """Of ``25`` or ``25%``."""
    percent = _amount(text.strip().removesuffix("%"), {"": 1})
    if percent is None or percent > 1000:
        raise ValueError(f"expected a percentage from 0 to 1000, found {quoted(text)}")
    return percent


def parse_carbon_factor(text: str) -> float:
    """In grams for each kWh. No grid comes below 1, so such a figure is in kilograms."""
    grams = _amount(text.strip().lower().removesuffix("/kwh"), {"": 1, "g": 1})
    if grams is None or not (grams == 0 or 1 <= grams <= 5000):
        raise ValueError(f"expected grams, from 1 to 5000 or else 0, found {quoted(text)}")
    return grams


def parse_size(text: str) -> int:
    """The MiB, rounded up, of a size as Slurm writes it: ``512`` (MiB), ``8G``."""
    mebibytes = _amount(text, _MEBIBYTES)
    if mebibytes is None or mebibytes > _MAX_MEBIBYTES:
        raise ValueError(f"expected a size such as 512 (MiB) or 8G, found {quoted(text)}")
    return math.ceil(mebibytes)


def parse_duration(text: str) -> float:
    """The seconds of ``0.5``, ``30s``, ``5m``, ``2h`` or ``7d``."""
    seconds = _amount(text, _SECONDS)
    if seconds is None:
        raise ValueError(f"expected a duration such as 0.5, 30s or 5m, found {quoted(text)}")
    if not _MIN_SECONDS <= seconds <= _MAX_SECONDS:
        raise ValueError(f"expected a duration from 10ms to 366d, found {quoted(text)}")
    return seconds


def parse_retention(text: str) -> float:
    """A duration after which data is dropped. One that could be of days or months is refused."""
    seconds, unit = parse_duration(text), text.strip().lstrip("0123456789. ").lower()
    could_be_days = not unit and (1 <= seconds < 3600 or seconds % 365 == 0)
    if unit == "m" or could_be_days:
        meanings = "minutes or months" if unit else "seconds or days"
        raise ValueError(f"{quoted(text)} could be {meanings}; write it as 90d, 12h, 30min or 60s")
    return seconds


def parse_address(text: str) -> tuple[str, int]:
    """The IP address and port of ``127.0.0.1:9817``, ``[::1]:9817`` or ``:9817`` (0.0.0.0)."""
    from ipaddress import ip_address

    host, colon, port = text.strip().rpartition(":")
    host = {"": "0.0.0.0", "localhost": "127.0.0.1"}.get(host.lower(), host)
    with suppress(ValueError):
        address = ip_address(host.strip("[]"))
        is_unambiguous = address.version == 4 or host.startswith("[")
        if colon and is_unambiguous and 0 < parse_count(port) < 65536:
            return str(address), int(port)
    raise ValueError(
        f"expected an IP address and a port, such as 127.0.0.1:9817, found {quoted(text)}"
    )


def parse_url(text: str) -> str:
    """A hub's: ``https://head:9818``."""
    match = re.fullmatch(
        r"(https://(?:[\w.-]{1,253}|\[[0-9a-f:.]{2,45}\])(?::([0-9]{1,5}))?)/?", text.lower(), re.A
    )
    if not match or not 0 < int(match[2] or 443) < 65536:
        raise ValueError(f"expected an address such as https://head:9818, found {quoted(text)}")
    return match[1]


def _amount(text: str, units: dict[str, float]) -> float | None:
    match = _AMOUNT.fullmatch(text.strip().lower())
    return float(match[1]) * units[match[2]] if match and match[2] in units else None
