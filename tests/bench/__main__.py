"""usage: python -m tests.bench [PART...]   Every figure is a ratio of two from this one run."""

import compileall
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from tests.bench.measure import Report
from tests.support.shared import PROJECT

PARTS = ("daemon", "processes", "meters", "history", "gpus", "lsf", "cluster", "usage", "report")
PARTS += ("hub", "pages")

compileall.compile_dir(PROJECT / "agent", quiet=1)  # as installing does
report = Report()
for part in sys.argv[1:] or PARTS:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        import_module(f"tests.bench.{part}").run(Path(directory), report)
sys.exit(1 if report.missed else 0)
