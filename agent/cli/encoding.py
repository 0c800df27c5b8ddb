"""Output for a terminal whose encoding lacks some of our characters, such as Latin-1 or ASCII."""

import codecs
import io
import sys

_ERRORS = "node-agent"
# What our drawings are made of, each with a stand-in as wide. rich has its own for its boxes.
_STAND_INS = str.maketrans("█░·…↑↓├└│─┤▁▂▃▄▅▆▇", "#-.~^v|`|-|__.:::#")


def tolerate_any_character() -> None:
    """From now on, printing cannot fail for a character: it gets a stand-in, or is escaped."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_ERRORS)


def as_printed(text: str) -> str:
    """`text` as standard output will have it, for a layout that needs its width."""
    encoding = getattr(sys.__stdout__, "encoding", "ascii")  # rich replaces `sys.stdout`
    return text if text.isascii() else text.encode(encoding, _ERRORS).decode(encoding)


def _replace(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end].translate(_STAND_INS)
    return lacking.encode("ascii", "backslashreplace").decode(), error.end


codecs.register_error(_ERRORS, _replace)
