"""Schedulers, launchers and the agent take turns at random; each job and step gets two lines.

Each actor is a generator that yields after every change that it makes to the node.
"""

import gc
import random
import shutil
from collections import Counter

import pytest

from agent.jobs.job import Job, Step
from tests.support.nodes import SCOPE, V1_CONTROLLERS, Node, write
from tests.support.tracking import declare, overflow_inotify, withdraw

SEEDS = range(60)


class Run:
    def __init__(self, node, agent, seed):
        self.node, self.agent, self.chance = node, agent, random.Random(seed)
        self.steps, self.jobs, self.unclear_requeues = Counter(), 0, 0
        self.rounds = 0
        self.pace = self.chance.choice([0.05, 0.3, 1, 3])  # the agent's turns for each change
        self.overflows = self.chance.choice([0, 0, 0, 1])
        self.mounts = [node.mount]
        if node.cgroup == "v1":
            self.mounts = [node.mount / name for name in V1_CONTROLLERS]
        self.slurm = SCOPE if node.cgroup == "v2" else "slurm/uid_1001"
        for mount in self.mounts:
            (mount / self.slurm).mkdir(parents=True)
            (mount / "pbs_jobs.service/jobid").mkdir(parents=True)
        (node.path / "run/node-agent-steps").mkdir(parents=True)

    def play(self):
        self.agent.tick()
        actors = [self.requeued(self.slurm_job, "7"), self.requeued(self.slurm_job, "8")]
        actors += [self.requeued(self.pbs_job, "9"), self.requeued(self.declared_job, "10")]
        for _ in self.together(actors):
            while self.chance.random() < self.pace / (1 + self.pace):
                self.agents_turn()
        self.agent.wait(5)

    def agents_turn(self):
        roll = self.chance.random()
        if roll < 0.02 and self.overflows:
            self.overflows -= 1
            overflow_inotify(self.node)
            return
        self.rounds += 1
        if roll < 0.1:
            self.agent.reload(patterns=self.chance.choice([(), ("other/{job}",)]))
        elif roll < 0.2:
            self.agent.tick()
        elif roll < 0.3:
            self.agent.scan()
        elif roll < 0.6:
            self.agent.wait(self.chance.choice([0, 0.01, 0.3, 2]))
        else:
            self.agent.round()

    def together(self, actors):
        while actors:
            actor = self.chance.choice(actors)
            try:
                yield next(actor)
            except StopIteration:
                actors.remove(actor)

    def requeued(self, job, job_id):
        """A requeue that is faster than the agent can look like one job in two cases.

        A job that has only declared steps has no file of its own. And on v1, Slurm also removes
        and remakes a running job's directory in some of the hierarchies.
        """
        is_slurm_on_v1 = job == self.slurm_job and self.node.cgroup == "v1"
        for run in range(self.chance.randint(1, 2)):
            self.jobs += 1
            self.unclear_requeues += run > 0 and (is_slurm_on_v1 or job == self.declared_job)
            yield from job(job_id)

    def slurm_job(self, job):
        path = f"{self.slurm}/job_{job}"
        yield from self.make(path)
        # The one loss that cannot be noticed is of a step that is gone before its job is watched.
        rounds = self.rounds
        while self.rounds == rounds:
            yield
        names = self.chance.sample(["0", "1", "batch", "extern"], self.chance.randint(1, 3))
        yield from self.together([self.slurm_step(path, job, name) for name in names])
        yield from self.remove(path)

    def slurm_step(self, parent, job, step):
        self.steps[f"{job}.{step}"] += 1
        life = self.cgroup(f"{parent}/step_{step}", "user")
        yield from self.declared(life, job, step) if self.chance.random() < 0.4 else life

    def pbs_job(self, job):
        self.steps[job] += 1
        life = self.cgroup(f"pbs_jobs.service/jobid/{job}", "")
        yield from self.declared(life, job, None) if self.chance.random() < 0.4 else life

    def declared_job(self, job):
        self.steps[f"{job}.0"] += 1
        yield declare(self.node, job, 0, cpus=1)
        yield withdraw(self.node, job, 0)

    def declared(self, life, job, step):
        """The cgroup's life, and a declaration that overlaps it in any way."""
        is_declared_first = self.chance.random() < 0.5
        if is_declared_first:
            yield declare(self.node, job, step, cpus=2)
        yield next(life)
        if not is_declared_first:
            yield declare(self.node, job, step, cpus=2)
        yield from self.together([life, (withdraw(self.node, job, step) for _ in range(1))])

    def cgroup(self, path, workload):
        yield from self.make(path)
        if self.node.cgroup == "v2":
            directory = self.node.mount / path / workload
            yield directory.mkdir(exist_ok=True)
            for seconds, populated in [(0, 0), (0, 1), (1, 0)][: self.chance.randint(1, 3)]:
                write(directory / "cpu.stat", f"usage_usec {seconds}000000")
                yield write(directory / "cgroup.events", f"populated {populated}")
        yield from self.remove(path)

    def make(self, path):
        for mount in self.chance.sample(self.mounts, len(self.mounts)):
            yield (mount / path).mkdir()

    def remove(self, path):
        for mount in self.chance.sample(self.mounts, len(self.mounts)):
            yield shutil.rmtree(mount / path)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("cgroup", ["v1", "v2"])
def test_each_step_has_one_start_and_one_end_or_a_reported_loss(tmp_path, track, cgroup, seed):
    before = live_units()
    node = Node(tmp_path / "root", cgroup=cgroup)
    run = Run(node, agent := track(node, tick=False), seed)
    run.play()

    agent.assert_each_start_precedes_its_end()
    starts = Counter({name: count for name, (count, _) in agent.lives().items()})
    counts = agent.tracker.snapshot().counts
    assert (counts.steps_started, counts.steps_ended) == (starts.total(), starts.total())
    assert counts.jobs_started == counts.jobs_ended == len(agent.lines("job_ended"))
    if agent.lines("source_failed", source="inotify"):
        assert starts <= run.steps
    else:
        assert starts == run.steps
        assert run.jobs - run.unclear_requeues <= counts.jobs_started <= run.jobs
    assert agent.tracker.wakeup is None
    assert live_units() <= before


def live_units():
    gc.collect()
    return sum(isinstance(each, Job | Step) for each in gc.get_objects())
