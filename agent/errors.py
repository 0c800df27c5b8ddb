"""The errors that an operator sees as a one-line message, never as a traceback."""

MAX_MESSAGE = 900


def printable(text: str) -> str:
    """`text` with unprintable characters escaped, such as terminal controls and lone surrogates."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quoted(text: str) -> str:
    """The start of a piece of bad input, to show in a message."""
    return repr(text if len(text) <= 40 else text[:40] + "...")


def message_of(reason: object) -> str:
    """`reason` as printable text, with its middle cut out if it is longer than `MAX_MESSAGE`."""
    text, half = str(reason), MAX_MESSAGE // 2
    if len(text) > 2 * MAX_MESSAGE:  # escaping it all would take many times its size
        text = text[:MAX_MESSAGE] + text[-MAX_MESSAGE:]
    text = printable(text)
    return text if len(text) <= MAX_MESSAGE else f"{text[:half]}...{text[3 - half :]}"


def cause(error: OSError) -> str:
    """The error's `strerror`, without the errno and the path that `str` would add."""
    return error.strerror or str(error)


class AgentError(Exception):
    """Its message names the file, the position in it and the cause."""

    exit_status = 1

    def __init__(self, message: str) -> None:
        super().__init__(message_of(message))


class SourceError(AgentError):
    """A file or a program gave no usable answer."""


class MissingError(SourceError):
    """A file does not exist, or was removed while it was being read."""


class NoRouteError(AgentError):
    """The daemon has no such answer, as when only a hub would."""


class RateError(AgentError):
    """Too many questions have come at once."""


class UsageError(AgentError):
    """An argument or a setting is wrong."""

    exit_status = 2


class NoAgentError(AgentError):
    """No daemon answers on the socket."""

    exit_status = 3
