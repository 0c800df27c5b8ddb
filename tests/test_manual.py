"""The manual cannot drift from the product."""

import doctest
import json
import re

from agent import records
from agent.advice.report import as_record, report_of
from agent.cli import COMMANDS
from agent.config import Config, Origin
from agent.formats.schema import Envelope
from agent.runs.usage import Group
from tests import reference
from tests.support.manual import broken_links, pages_under
from tests.support.records import run
from tests.support.running import exchange
from tests.support.shared import GPU_NODE, PROJECT


def page(name):
    return (PROJECT / "docs" / name).read_text()


def names_in(name):
    """The first word of each piece of code in a page."""
    return set(re.findall(r"`([\w-]+)[^`\n]*`", page(name)))


def test_the_generated_pages_are_up_to_date_and_every_field_has_a_meaning():
    for path, text in reference.pages():
        assert path.read_text() == text, "run `make docs`"


def test_every_metric_of_a_scrape_is_listed(start):
    _, body = exchange(start(GPU_NODE).probed().socket, b"GET /metrics HTTP/1.0\r\n\r\n")
    assert set() < set(re.findall(r"# TYPE (\w+)", body.decode())) <= names_in("metrics.md")


def test_every_command_and_every_field_of_an_answer_is_named():
    def fields(*structs):
        return {name for struct in structs for name in struct.__struct_fields__}

    ((part,),) = report_of([run()]).jobs["7"]
    assert as_record(part).keys() - fields(records.JobEnded) <= names_in("report.md")
    assert fields(Group) <= names_in("usage.md")
    assert fields(records.Share, records.Status, records.DaemonStatus) <= names_in("socket.md")
    assert fields(Envelope) <= names_in("lines.md")
    assert set(COMMANDS) <= names_in("commands.md")


def test_the_python_example_holds():
    path = PROJECT / "docs/for-developers.md"
    assert doctest.testfile(str(path), module_relative=False) == (0, 4)


def test_the_table_of_gpus_is_the_real_one(cli):
    assert f"gpu-node\n{cli('gpus', '--root', GPU_NODE).out}```" in page("gpus.md")


def test_the_example_line_is_part_of_a_real_one(cli):
    (shown,) = re.findall(r"```json\n(.*?)```", page("lines.md"), re.DOTALL)
    steps = cli("steps", "--json", "--root", GPU_NODE).records
    assert any(json.loads(shown).items() <= step.items() for step in steps)


def test_every_config_example_is_accepted(tmp_path):
    manual = "".join(path.read_text() for path in pages_under(PROJECT))
    examples = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    assert examples
    for example in examples:
        (tmp_path / "example.yaml").write_text(example)
        assert Origin(str(tmp_path / "example.yaml")).load() != Config()


def test_links_lead_somewhere():
    assert broken_links(PROJECT) == []


def test_the_index_leads_to_every_page():
    linked = set(re.findall(r"\]\(([\w-]+\.md)", page("README.md")))
    assert linked == {path.name for path in PROJECT.glob("docs/*.md")} - {"README.md"}
