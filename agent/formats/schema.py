"""The JSON Schema of the lines, made from the records."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from agent import records


class Envelope(Struct):
    """What every line has, beside its `event` and that event's own fields."""

    timestamp: Annotated[str, Meta(extra_json_schema={"format": "date-time"})]
    level: Literal["info", "warning", "error"]
    schema: Annotated[int, Meta(extra_json_schema={"const": records.SCHEMA})]
    host: str | None
    run_id: str
    seq: Annotated[int, Meta(ge=1)]


def events() -> dict[str, type[records.Record]]:
    """Each event's record."""
    structs = (each for each in vars(records).values() if isinstance(each, type))
    tagged = (
        (each.__struct_config__.tag, each) for each in structs if issubclass(each, records.Record)
    )
    return {tag: each for tag, each in tagged if isinstance(tag, str) and tag != each.__name__}


def line_schema() -> dict[str, Any]:
    """It allows fields that it does not name, since later releases may add some."""
    (envelope, *choices), definitions = msgspec.json.schema_components(
        [Envelope, *events().values()]
    )
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A line of node-agent's output",
        "allOf": [envelope],
        "oneOf": choices,
        "$defs": definitions,
    }
