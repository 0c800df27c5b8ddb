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


# Fields that came later than their event. Stored lines that lack them must stay valid.
_OF_STEPS = {"job_key", "start_time", "read_time", "suspended", "suspended_seconds"}
_OF_STEPS |= {
    "mem_needed_peak_bytes",
    "mem_swap_peak_bytes",
    "mem_huge_peak_bytes",
    "mem_swap_bytes",
    "mem_huge_bytes",
}
_OF_ENDS = {"end_time", "cpu_wait_percent", "mem_wait_percent", "io_wait_percent"}
_ADDED = {
    records.NodeSample: {"cpu_outside_jobs_percent"},
    records.StepStarted: _OF_STEPS,
    records.StepSample: _OF_STEPS,
    records.StepEnded: _OF_STEPS | _OF_ENDS,
}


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
    for record, added in _ADDED.items():
        definition = definitions[record.__name__]
        definition["required"] = [name for name in definition["required"] if name not in added]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A line of node-agent's output",
        "allOf": [envelope],
        "oneOf": choices,
        "$defs": definitions,
    }
