import pytest

from agent.cgroups.mounts import UNIFIED
from agent.cgroups.reader import Cgroup
from agent.collectors.processes.reading import Reading, read_job
from agent.collectors.processes.summary import Summary
from agent.jobs.snapshot import LiveStep
from agent.node.root import Root
from tests.support.nodes import write
from tests.support.procfs import UPTIME, boot, pids


class Job:
    """One step, whose readings are dated by the test."""

    def __init__(self, node):
        self.node, self.root, self.summary, self.now = (
            boot(node),
            Root(str(node.path)),
            Summary(),
            0,
        )
        cgroup = Cgroup(self.root, {UNIFIED: "sys/fs/cgroup"}, "step")
        self.steps = [LiveStep("key", "0", cgroup, has_ended=False, is_extern=False, began_at=0)]

    def has(self, *processes, task=0):
        write(self.node.mount / f"step/task_{task}/cgroup.procs", pids(*processes))
        return self

    def read(self, after=30, *, is_suspended=False, most=100):
        self.now += after
        reading = read_job(self.root, self.steps, self.summary.last or Reading(0, None), most)
        self.reading = reading._replace(at=self.now, uptime=UPTIME + self.now)
        self.summary = self.summary.add(self.reading, is_suspended=is_suspended)
        return self

    @property
    def programs(self):
        return {each.name: each for each in self.summary.shown_programs}

    @property
    def use(self):
        return self.summary.shown_uses[0]


@pytest.fixture
def job(node):
    return Job(node)
