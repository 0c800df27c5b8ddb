import subprocess

import pytest

from agent.collectors.processes.victims import Victims
from tests.support.nodes import MIB
from tests.support.procfs import TELLS_EXIT_STATUS, Process
from tests.support.records import record

LIMIT = {"mem_allocated_bytes": 1000 * MIB, "mem_peak_bytes": 1000 * MIB}


def sample(kills):
    return record("job_sample", oom_kills=kills, **LIMIT)


def named(found):
    return [(each.name, each.mem_bytes // MIB, each.certain) for each in found or ()]


@pytest.fixture
def look(job):
    """Reads the job with these processes in it, and returns its `Victims`."""
    found = Victims(job.root)

    def look(*processes):
        found.add_reading(job.has(*processes).read().reading, is_after_sample=True)
        return found

    yield look
    found.close()


def test_the_largest_that_vanished_as_the_count_rose(look, node):
    hog, small, stays = (
        Process(node, p, n, mib=m) for p, n, m in ((1, "hog", 400), (2, "b", 150), (3, "c", 450))
    )
    look(hog, small, stays).add_sample(sample(0))
    look(stays).add_sample(sample(1))
    assert named(look(stays).of(sample(1), has_ended=False)) == [("hog", 400, False)]


def test_one_that_ended_well_before_the_kill_is_no_suspect(look, node):
    shell = Process(node, 3, "bash", mib=4)
    look(Process(node, 1, "stage", mib=900), shell)
    look(shell).add_sample(sample(0))
    assert look(shell).of(sample(1), has_ended=True) is None


def test_a_kill_that_ends_the_job_is_of_the_last_reading(look, node):
    ranks = [Process(node, pid, "rank", mib=30 + pid) for pid in range(1, 21)]
    assert named(look(*ranks).of(sample(1), has_ended=True)) == [("rank", 50, False)]


def test_a_hidden_process_is_not_taken_for_the_victim(look, node):
    look(hog := Process(node, 1, "hog", mib=900)).add_sample(sample(1))
    hog.exit()
    assert look(hog).of(sample(1), has_ended=False) is None


def test_a_restart_keeps_the_victims_and_does_not_look_for_them_again(job):
    victim = {"name": "hog", "mem_bytes": MIB, "certain": True}
    found = Victims(job.root, record("job_sample", oom_kills=1, oom_victims=[victim]))
    found.add_sample(sample(1))
    assert (named(found.of(sample(1), has_ended=True)), found.needs_reading) == (
        [("hog", 1, True)],
        False,
    )


def test_an_exit_status_clears_one_suspect_and_confirms_another(job, look, node):
    job.root.descriptors = 10
    with subprocess.Popen(["cat"], stdin=-1) as large, subprocess.Popen(["cat"], stdin=-1) as small:
        found = look(Process(node, large.pid, "large", mib=500), Process(node, small.pid, "small"))
        small.kill()
    expected = ("small", 10, True) if TELLS_EXIT_STATUS else ("large", 500, False)
    assert named(found.of(sample(1), has_ended=True)) == [expected]
