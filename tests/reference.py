"""`make docs`: writes the manual's tables of fields and metrics, below each page's marker.

An event is described by the comment above its record, and a field by the one beside or above it.
Comments, unlike docstrings, cost the daemon no memory.
"""

import inspect
import re
from functools import cache
from typing import get_type_hints

import msgspec

from agent import records
from agent.formats.schema import events
from agent.monitor import metrics
from tests.support.shared import PROJECT

MARKER = "<!-- `make docs` writes the rest of this page. -->\n"
FIELD = re.compile(r"^((?:    # .*\n)*)    (\w+): .*?(?:  # (.*))?$", re.MULTILINE)

SHARED_FIELDS = {
    records.UseRecord: "Jobs and steps",
    records.JobRecord: "Every job",
    records.StepRecord: "Every step",
}
SUBJECTS = ("jobs", "node", "gpus")  # these modules of `records` come first
METRICS = {
    "The node": (
        [""],
        metrics.OF_NODE,
        metrics.OF_METER,
        metrics.OF_TOPOLOGY,
        metrics.OF_COUNTS,
        metrics.OF_DAEMON,
    ),
    "Each file system and network": (["io_"], metrics.OF_IO),
    "Each job and each step": (["job_", "step_"], metrics.OF_USE),
    "Each job": (["job_"], metrics.OF_JOB_ALONE),
    "Each GPU of a job": (["job_gpu_"], metrics.OF_JOBS_GPU),
    "Each GPU": (["gpu_"], metrics.OF_GPU),
}


@cache
def comments(struct):
    """The comment of each field that `struct` declares or inherits."""
    if not struct.__module__.startswith("agent."):
        return {}
    return comments(struct.__base__) | {
        name: beside or " ".join(line.removeprefix("    # ") for line in above.splitlines())
        for above, name, beside in FIELD.findall(inspect.getsource(struct))
    }


def rows(struct, prefix="", inherited=()):
    """A row for each field, followed by the rows of any struct that the field holds."""
    for name, hint in get_type_hints(struct, include_extras=True).items():
        if name not in struct.__struct_fields__ or name in inherited:
            continue
        meaning = comments(struct)[name]
        assert meaning, f"{struct.__name__}.{name} needs a comment that gives its meaning"
        (schema,), _ = msgspec.json.schema_components([hint], ref_template="{name}")
        choices = schema.get("anyOf", [schema])
        if values := [value for choice in choices for value in choice.get("enum", ()) if value]:
            meaning += ": " + ", ".join(f"`{value}`" for value in values)
        yield f"`{prefix}{name}`", meaning
        for choice in choices:
            if inner := (choice.get("items") or choice).get("$ref"):
                path = f"{prefix}{name}{'[]' if 'items' in choice else ''}."
                yield from rows(getattr(records, inner), path)


def section(heading, text, columns, body):
    table = "\n".join(f"| {' | '.join(row)} |" for row in (columns, ["---"] * len(columns), *body))
    return "".join(f"\n{part}\n" for part in (heading, text, body and table) if part)


def description(event):
    comment = inspect.getcomments(event)
    assert comment, f"{event.__name__} needs a comment above it"
    return " ".join(line.removeprefix("# ") for line in comment.splitlines())


def place_in_source(record):
    module = record.__module__.removeprefix("agent.records.")
    return (*SUBJECTS, module).index(module), module, inspect.getsourcelines(record)[1]


def line_tables():
    titles = SHARED_FIELDS | {record: f"`{event}`" for event, record in events().items()}
    agents_own = []
    for record in sorted(titles, key=place_in_source):
        bases = [base for base in reversed(record.__mro__[1:]) if base in titles]
        text = "" if record in SHARED_FIELDS else description(record)
        if text and bases:
            names = (titles[base].lower() for base in bases)
            links = (f"[{name}](#{name.strip('`').replace(' ', '-')})" for name in names)
            text += f" It has the fields of {' and of '.join(links)}."
        body = list(rows(record, inherited=bases[-1].__struct_fields__ if bases else ()))
        if record.__module__ == records.daemon.__name__:
            agents_own.append((titles[record], text, "<br>".join(map(": ".join, body))))
        else:
            yield section(f"## {titles[record]}", text, ("Field", "Meaning"), body)
    yield section("## The agent's own", "", ("Event", "Meaning", "Fields"), agents_own)


def metric_tables():
    for title, (prefixes, *tables) in METRICS.items():
        body = [
            (", ".join(f"`node_agent_{prefix}{metric.name}`" for prefix in prefixes), metric.help)
            for table in tables
            for metric in table
        ]
        yield section(f"### {title}", "", ("Metric", "Meaning"), body)


def pages():
    """Each generated page's path, and the text that it should have."""
    for name, sections in (("lines.md", line_tables()), ("metrics.md", metric_tables())):
        path = PROJECT / "docs" / name
        yield path, path.read_text().partition(MARKER)[0] + MARKER + "".join(sections)


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text)
