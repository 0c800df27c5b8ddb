"""usage: python -m tests.bench [PART...]   Every figure is a ratio of two from this one run."""

import sys
import tempfile
from importlib import import_module
from pathlib import Path

from tests.bench.measure import Report

PARTS = ("daemon", "lsf", "cluster")

report = Report()
for part in sys.argv[1:] or PARTS:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        import_module(f"tests.bench.{part}").run(Path(directory), report)
sys.exit(1 if report.missed else 0)
