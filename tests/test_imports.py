"""Imports run one way: down this list. See docs/architecture.md."""

import ast

from tests.support.shared import PROJECT

LAYERS = [
    "__main__",
    "cli",
    "diagnosis",
    "daemon",
    "steps topology lsf cluster",
    "node config",
    "client cron digest envelope files hostlist schema words",
    "units",
    "errors paths records scaling",
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer.split()}


def parts_imported_by(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = ((prefix + alias.name).split(".") for alias in node.names)
            yield from (name[1] for name in names if name[0] == "agent" and len(name) > 1)


def test_each_part_imports_only_those_below_it():
    source = PROJECT / "agent"
    edges = {
        (file.relative_to(source).parts[0].removesuffix(".py"), imported)
        for file in source.rglob("*.py")
        for imported in parts_imported_by(file)
        if imported != "__version__"
    }
    assert ("daemon", "steps") in edges
    assert [(a, b) for a, b in edges if a != b and DEPTH[a] >= DEPTH[b]] == []
