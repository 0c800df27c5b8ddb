"""The memory of `lsf parse` as the file grows."""

import os

from tests.bench.measure import Report, cost_of
from tests.support.running import COMMAND
from tests.support.shared import PROJECT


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
    small = cost_of(parse)
    write_file(path, 1_000_000)
    large = cost_of(parse)
    report.at_most(
        "lsf parse: memory at 1,000,000 lines against 100,000",
        large.peak / small.peak,
        1.05,
        f"{large.peak / 2**20:.1f} and {small.peak / 2**20:.1f} MiB",
    )
