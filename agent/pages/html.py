"""Fills the templates. Whatever goes into one stays text, and the policy allows nothing else."""

import hashlib
import re
import time
from base64 import b64encode
from importlib.resources import files
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from agent.errors import printable
from agent.formats import words
from agent.pages.links import NAVIGATION, address

_STYLE, _SCRIPT = (
    (files(__package__) / "templates" / name).read_text("utf-8") for name in ("page.css", "copy.js")
)


def _hash_source(text: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


POLICY = (
    f"default-src 'none'; style-src {_hash_source(_STYLE)}; script-src {_hash_source(_SCRIPT)}; "
    "img-src data:; form-action 'self'; base-uri 'none'"
)


class Visitor(NamedTuple):
    """Whoever has signed in. A page with none has no links, as is right for a file."""

    name: str
    can_sign_out: bool = False


def render(template: str, visitor: Visitor | None, **context: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.html").render(
        context, visitor=visitor, now=time.time()
    )


def _as_text(value: object) -> object:
    """Escapes what would not print, such as a mark that turns the rest of a line round."""
    return printable(value) if type(value) is str else value


def _pieces(text: str) -> list[str]:
    """Every second one is an option or a date, which must not be broken at its hyphens."""
    return re.split(r"(--[a-z][\w=:-]{0,28}\w|\d{4}-\d\d-\d\d)", text)


_TEMPLATES = Environment(
    loader=PackageLoader("agent.pages"),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {
    "address": address,
    "navigation": NAVIGATION,
    "pieces": _pieces,
    "policy": POLICY,
    "script": Markup(_SCRIPT),
    "style": Markup(_STYLE),
    "words": words,
}
