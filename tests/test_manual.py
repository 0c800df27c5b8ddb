"""The manual cannot drift from the product."""

import doctest
import re

import pytest

from agent import records
from agent.cli import COMMANDS
from agent.config.loader import load
from tests.support.shared import PROJECT

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]


def page(name):
    return (PROJECT / "docs" / name).read_text()


def test_every_event_and_field_is_described():
    described = set(re.findall(r"`(\w+)`", page("lines.md") + page("socket.md")))
    for struct in vars(records).values():
        tag = getattr(getattr(struct, "__struct_config__", None), "tag", None)
        names = {*getattr(struct, "__struct_fields__", ()), tag} - {None, "Record", "StepRecord"}
        assert names <= described


def test_every_command_is_listed():
    assert set(re.findall(r"^\| `([\w-]+)", page("commands.md"), re.MULTILINE)) == set(COMMANDS)


def test_the_python_example_holds():
    assert doctest.testfile(str(PROJECT / "docs/commands.md"), module_relative=False) == (0, 4)


def test_every_config_example_is_accepted(tmp_path):
    examples = re.findall(r"```yaml\n(.*?)```", "".join(map(page, PAGES)), re.DOTALL)
    assert examples
    for example in examples:
        (tmp_path / "example.yaml").write_text(example)
        assert load(str(tmp_path / "example.yaml")) != load(None)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / file if file else path
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
