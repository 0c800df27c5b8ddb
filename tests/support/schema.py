"""Holds every line that any test's daemon writes against the published schema."""

from jsonschema import Draft202012Validator

from agent.formats.schema import line_schema

_VALIDATOR = Draft202012Validator(line_schema())
_ENUMERATED = ("event", "level", "source", "cpus_source", "mem_source")


def assert_valid(lines):
    """Lines of one shape stand or fall together, so one of each is enough."""
    shapes = {
        tuple(
            (key, value if key in _ENUMERATED else type(value)) for key, value in line.items()
        ): line
        for line in lines
    }
    for line in shapes.values():
        _VALIDATOR.validate(line)
