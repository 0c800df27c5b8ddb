"""The manual cannot drift from the product."""

import doctest
import json
import re

import pytest

from agent import records
from agent.advice.report import as_record, report_of
from agent.cli import COMMANDS
from agent.config import Config, Origin
from agent.formats.schema import events, line_schema
from agent.monitor import metrics
from agent.runs.usage import Group
from tests.support.records import run
from tests.support.shared import GPU_NODE, PROJECT

PAGES = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", *sorted((PROJECT / "docs").glob("*.md"))]


def page(name):
    return (PROJECT / "docs" / name).read_text()


def names_in(cell):
    return set(re.findall(r"`(\w+)`", cell))


def test_the_tables_of_fields_are_those_of_the_schema():
    """A section's fields are in its first column, after those that it says it also has."""
    described = {}
    for section in page("lines.md").split("\n## ")[1:]:
        heading, _, text = section.partition("\n")
        rows = [line.split("|")[1:] for line in text.splitlines() if line.startswith("| `")]
        if heading == "The agent's own":
            described |= {row[0].strip(" `"): names_in(row[1]) for row in rows if len(row) == 4}
        else:
            text = " ".join(text.split())
            also = re.findall(r"The fields of `(\w+)`", text)
            fields = set().union(*(names_in(row[0]) for row in rows), *map(described.get, also))
            less = "".join(re.findall(r"`, less (.*?), and:", text))
            described[heading.replace("`", "")] = fields - names_in(less)
    definitions = line_schema()["$defs"]
    expected = {"Every line": {"event", *definitions["Envelope"]["properties"]}}
    expected["An entry of gpu_use"] = set(records.GpuUse.__struct_fields__)
    expected["A job's request"] = set(records.Request.__struct_fields__)
    for event, record in events().items():
        expected[event] = definitions[record.__name__]["properties"].keys() - {"event"}
    assert described == expected


def test_every_field_of_a_reply_and_every_metric_is_described():
    described = names_in(page("lines.md") + page("socket.md") + page("collectors.md"))
    for struct in (
        records.Gpu,
        records.GpuTotals,
        records.Domain,
        records.Share,
        records.Status,
        records.DaemonStatus,
    ):
        assert set(struct.__struct_fields__) <= described
    tables = (
        metrics.OF_NODE,
        metrics.OF_TOPOLOGY,
        metrics.OF_TALLY,
        metrics.OF_DAEMON,
        metrics.OF_USE,
        metrics.OF_JOB_ALONE,
        metrics.OF_GPU,
        metrics.OF_JOBS_GPU,
    )
    assert {metric.name for table in tables for metric in table} <= described


def test_every_field_of_a_report_and_of_usage_is_described():
    ((part,),) = report_of([run()]).jobs["7"]
    assert as_record(part).keys() - set(records.JobEnded.__struct_fields__) <= names_in(
        page("report.md")
    )
    assert set(Group.__struct_fields__) <= names_in(page("usage.md"))


def test_every_command_is_listed():
    assert set(re.findall(r"^\| `([\w-]+)", page("commands.md"), re.MULTILINE)) == set(COMMANDS)


def test_the_python_example_holds():
    assert doctest.testfile(str(PROJECT / "docs/commands.md"), module_relative=False) == (0, 4)


def test_the_table_of_gpus_is_the_real_one(cli):
    assert f"gpu-node\n{cli('gpus', '--root', GPU_NODE).out}```" in page("gpus.md")


def test_the_line_in_the_readme_is_part_of_a_real_one(cli):
    (shown,) = re.findall(r"```json\n(.*?)```", (PROJECT / "README.md").read_text(), re.DOTALL)
    steps = cli("steps", "--json", "--root", GPU_NODE).records
    assert any(json.loads(shown).items() <= step.items() for step in steps)


def test_every_config_example_is_accepted(tmp_path):
    examples = re.findall(r"```yaml\n(.*?)```", "".join(map(page, PAGES)), re.DOTALL)
    assert examples
    for example in examples:
        (tmp_path / "example.yaml").write_text(example)
        assert Origin(str(tmp_path / "example.yaml")).load() != Config()


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / file if file else path
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_counts_of_series_are_those_of_the_tables():
    def count(*tables, gpu):
        return sum(
            gpu or ("gpu_" not in m.field and m.field != "gpus_idle") for t in tables for m in t
        )

    of_job, of_step = (metrics.OF_USE, metrics.OF_JOB_ALONE), (metrics.OF_USE,)
    text = page("collectors.md")
    assert f"| {count(*of_job, gpu=False) + 1}, or {count(*of_job, gpu=True) + 1} with GPUs" in text
    assert f"| {count(*of_step, gpu=False)}, or {count(*of_step, gpu=True)} with GPUs" in text
    assert f"| {len(metrics.OF_GPU) + 1}, and {len(metrics.OF_JOBS_GPU)} more" in text
