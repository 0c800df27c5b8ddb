"""Imports run one way: down this list. See docs/architecture.md."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter

from agent.jobs.job import Job, Step
from tests.support.shared import PROJECT

LAYERS = [
    "__main__",
    "cli",
    "daemon hub",
    "serving",
    "monitor",
    "collectors",
    "jobs history lsf cluster",
    "schedulers",
    "cgroups",
    "config",
    "node",
    "pages",
    "summaries",
    "advice",
    "runs",
    "runtime",
    "client formats",
    "records",
    "errors paths scaling",
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer.split()}
PURE = {"pages", "summaries", "advice", "runs", "runtime", "formats", "records", "errors"}
# The parts that may use each of these. Readers know nothing of logging, HTTP or terminals.
CONFINED = {
    "argparse": {"cli"},
    "rich": {"cli"},
    "apscheduler": {"daemon"},
    "pynvml": {"collectors"},
    "jinja2": {"pages"},
    "h11": {"daemon", "serving"},
    "sqlalchemy": {"hub"},
    "starlette": {"hub"},
    "logging": {"daemon"},
    "structlog": {"daemon", "formats"},
}


def imports_of(file):
    """Each dotted name. That of `from a import b` is `a.b`, whether or not `b` is a module."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


IMPORTS = {
    ".".join(file.relative_to(PROJECT).with_suffix("").parts): set(imports_of(file))
    for file in (PROJECT / "agent").rglob("*.py")
}
EDGES = {(module, name) for module, names in IMPORTS.items() for name in names}


def part_of(name):
    return name.split(".")[1]


def test_each_part_imports_only_those_below_it():
    ours = {
        (part_of(module), part_of(name))
        for module, name in EDGES
        if name.startswith("agent.") and name != "agent.__version__"
    }
    assert ("monitor", "jobs") in ours
    assert [(a, b) for a, b in ours if a != b and DEPTH[a] >= DEPTH[b]] == []


def test_what_makes_a_report_imports_nothing_that_reads_a_node():
    used = {
        part_of(name)
        for module, name in EDGES
        if part_of(module) in ("runs", "advice", "summaries", "pages") and name.startswith("agent.")
    }
    assert used <= PURE


def test_the_hub_and_what_it_serves_with_import_nothing_that_reads_a_node():
    used = {
        part_of(name)
        for module, name in EDGES
        if part_of(module) in ("hub", "serving") and name.startswith("agent.")
    }
    assert used <= {"hub", "serving", "paths", "__version__", *PURE}


def test_only_its_own_commands_import_the_hub():
    users = {m for m, name in EDGES if name.startswith("agent.hub") and part_of(m) != "hub"}
    assert {module.rpartition(".")[0] for module in users} == {"agent.cli.commands.hub"}


def test_nothing_outside_jobs_imports_a_tracked_job_or_step():
    users = {part_of(module) for module, name in EDGES if name.startswith("agent.jobs.job.")}
    assert users == {"jobs"}


def test_each_value_of_a_job_or_a_step_is_replaced_by_one_module():
    """The key is settled in turn by the cgroup, a declaration and the previous run."""
    writers = defaultdict(set)
    for file in (PROJECT / "agent/jobs").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            is_written = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
            if is_written and (file.name == "job.py" or ast.unparse(node.value) != "self"):
                writers[node.attr].add(file.name)
    fields = {*Job.__struct_fields__, *Step.__struct_fields__}
    assert writers["life"] == {"transitions.py"}
    assert {field for field in fields if len(writers[field]) > 1} == {"key"}


def test_no_modules_import_each_other_in_a_circle():
    needs = {
        module: IMPORTS.keys() & {*names, *(name.rpartition(".")[0] for name in names)}
        for module, names in IMPORTS.items()
    }
    order = list(TopologicalSorter(needs).static_order())  # which refuses a circle
    assert order.index("agent.jobs.job") < order.index("agent.jobs.tracker")


def test_logging_http_and_terminals_stay_in_their_parts():
    users = {
        library: {part_of(module) for module, name in EDGES if name.split(".")[0] == library}
        for library in CONFINED
    }
    assert users == CONFINED
