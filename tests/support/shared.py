"""Other projects' test data. Where it is not at ../shared, its tests are skipped, except in CI."""

import csv
import shutil
import subprocess
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
SHARED = PROJECT.parent / "shared"
BUNDLED = [
    PROJECT / "fake_sysfs" / name
    for name in ("gpu-node", "cgroup-v1-node", "idle-node", "amd-node")
]
GPU_NODE = BUNDLED[0]

each_bundled_root = pytest.mark.parametrize("root", BUNDLED, ids=lambda root: root.name)

_ABSENT = pytest.mark.skip(reason=f"the test data is not at {SHARED}")


def cases(values, ids):
    """`values` as parameters, or one that is skipped if there is no data to give any."""
    if not SHARED.is_dir():
        return [pytest.param(None, marks=_ABSENT)]
    found = [pytest.param(value, id=ids(value)) for value in values()]
    assert found, f"{SHARED} is there, but lacks these cases"
    return found


def files(pattern):
    return cases(lambda: sorted(SHARED.glob(pattern)), lambda path: path.name)


def topology_rows(*kinds):
    def rows():
        with (SHARED / "topology/expected.csv").open(newline="") as stream:
            return [row for row in csv.DictReader(stream) if row["kind"] in kinds]

    return cases(rows, lambda row: row["file"])


def unpack(archive, directory):
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    subprocess.run(["tar", "-xf", archive, "--no-same-owner", "-C", directory], check=True)
    return directory
