"""`lsf parse` against a plain parser, in one run, and its memory as the file grows."""

import os
import sys

from tests.bench.measure import Report, best_of, cost_of
from tests.support.running import COMMAND
from tests.support.shared import PROJECT

BASELINE = r"""
import re, sys
tokens = re.compile(r'"((?:[^"]|"")*)"|(\S+)').findall
for line in open(sys.argv[1], errors="replace"):
    fields = [quoted or bare for quoted, bare in tokens(line)]
    asked = int(fields[22])
    k = asked + int(fields[23 + asked])
    job = {
        "job": fields[3], "user": fields[11], "queue": fields[12], "start": int(fields[10]),
        "end": int(fields[2]), "cpu": float(fields[k + 28]) + float(fields[k + 29]),
        "memory": int(fields[k + 54]), "swap": int(fields[k + 55]),
    }
"""


def write_file(path, lines):
    """Records of LSF 10.108 with a long command, on 1 to 16 slots: 730 bytes on average."""
    sample = (PROJECT / "tests/data/generated.acct").read_bytes().splitlines()[4].decode()
    sample = sample.replace(
        "./run", "module load gcc/13 openmpi/5; ./solver --input case.dat; " * 2
    )
    with path.open("w") as file:
        for number in range(lines):
            slots = (1, 1, 1, 4, 16)[number % 5]
            hosts = " ".join(f'"cn{(number + slot // 8) % 500:03}"' for slot in range(slots))
            line = sample.replace(" 2005 ", f" {number + 1} ").replace(
                '0 1 "cn001"', f"0 {slots} {hosts}"
            )
            print(line, file=file)


def run(directory, report: Report):
    path = directory / "lsb.acct"
    parse = [*COMMAND, "lsf", "parse", "--config", os.devnull, path]
    write_file(path, 100_000)
    small, baseline = best_of(parse, [sys.executable, "-c", BASELINE, path])
    write_file(path, 1_000_000)
    large = cost_of(parse)
    report.add(
        "lsf parse: rate against the plain parser",
        baseline.seconds / small.seconds,
        f"{1e5 / small.seconds:,.0f} and {1e5 / baseline.seconds:,.0f} lines a CPU-second",
    )
    report.at_most(
        "lsf parse: memory at 1,000,000 lines against 100,000",
        large.peak / small.peak,
        1.05,
        f"{large.peak / 2**20:.1f} and {small.peak / 2**20:.1f} MiB",
    )
