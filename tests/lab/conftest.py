"""These checks run as root inside the lab's virtual machine, in any order: `make test-lab`."""

import random
import socket
from pathlib import Path

import guest
import pytest


def pytest_addoption(parser):
    parser.addoption("--shuffle", metavar="SEED", help="run the checks in a random order")


def pytest_collection_modifyitems(config, items):
    if seed := config.getoption("shuffle"):
        random.Random(seed).shuffle(items)


@pytest.fixture(scope="session", autouse=True)
def only_in_the_lab():
    assert socket.gethostname() == "node1"
    assert Path("/run/lab/node-lab").exists(), "these checks set the clock and change Slurm"


@pytest.fixture(autouse=True)
def may_fail():
    """Each check starts with an idle node and an empty log. It can add sources that may fail."""
    guest.configure("interval: 5s")
    guest.forget_lines()
    sources = set()
    yield sources
    guest.clear()
    assert guest.lines("internal_error") + guest.lines("lines_dropped") == []
    failures = [line for line in guest.lines("source_failed") if line["source"] not in sources]
    late = [
        line for line in failures if line["source"] == "history" and "no answer" in line["error"]
    ]
    if late:  # on emulated CPUs, any write can outlast its timeout; it is then made again
        print(f"the history was late {len(late)} times")
    failures = [line for line in failures if line not in late]
    assert not failures, "\n".join(f"{line['source']}: {line['error']}" for line in failures)


@pytest.fixture
def slurm():
    """Changes Slurm's config, for the length of one check."""
    slurm = guest.Slurm()
    yield slurm
    guest.clear()
    slurm.restore()
