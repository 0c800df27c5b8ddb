import pytest

from tests.support.nodes import MIB, Node
from tests.support.running import HOUR, Daemon


@pytest.fixture
def agents(short_path):
    """Starts real agents n1, n2 and so on. Each has 4 GPUs, and the last only 3."""
    daemons = {}

    def start(count, config="expect: {gpus: 4}"):
        for number in range(1, count + 1):
            node = Node(short_path / f"n{number}/root", host=f"n{number}").processors(2, 4, 2)
            node.gpus(3 if number == count else 4)
            job = node.job(7, cpus="0-7" if number == 1 else "0-1", mem_mb=1024)
            job.step(0, used=number * MIB)
            daemons[f"n{number}"] = Daemon(node.path.parent, node, config, HOUR)
        for daemon in daemons.values():
            daemon.wait_until_serving().probed()
        return daemons

    yield start
    for daemon in daemons.values():
        daemon.process.kill()
        daemon.process.wait()


@pytest.fixture
def route(cli):
    def run(hosts, *flags):
        (answer,) = cli("cluster", "route", "--json", "-w", hosts, *flags).records
        return answer["groups"], answer["depth"]

    return run
