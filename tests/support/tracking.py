"""Observer and the tracker on a fake root, with no event loop, and a clock that the test moves."""

from collections import ChainMap, Counter
from pathlib import Path

import msgspec

from agent.collectors.interface import Context, NodeFacts
from agent.config.settings import Config, StepSettings
from agent.jobs.capacity import Capacity
from agent.jobs.discovery.observer import Observer
from agent.jobs.identity.answers import Answer, More
from agent.jobs.tracker import Tracker
from agent.monitor.collectors import Collectors
from agent.node.root import Root
from agent.records import UseRecord
from agent.runs.run import record_of
from agent.runtime.sources import Sources
from agent.schedulers.declared import files
from agent.schedulers.scheduler import ResolvedJob
from tests.support.nodes import USERS
from tests.support.running import matching

NODE = Capacity(frozenset(range(16)), 64 * 1024 * 1024)
EPOCH = 1_700_000_000.0  # the time of day when the test's clock read 0


class Inquiries:
    """Every answer comes at once, unless its question is in `awaited`."""

    def __init__(self):
        self.awaited = set()
        self.ids = {}
        self.outcomes = {}

    def user_name(self, uid):
        return Answer(more=More.SOON) if "user" in self.awaited else Answer(USERS.get(uid))

    def resolve(self, job):
        if "id" in self.awaited:
            return Answer(more=More.SOON)
        if job.scheduler.name != "slurm":
            return Answer(job.scheduler.identify(job.cgroup) if job.has_directory else None)
        return Answer(ResolvedJob(self.ids[job.id]) if job.id in self.ids else None)

    def allocation(self, unit):
        return Answer(more=self._more("grant"))

    def srun_options(self, step):
        return None

    def outcome(self, job):
        return Answer(self.outcomes.get(job.id), self._more("outcome"))

    def _more(self, question):
        return More.SOON if question in self.awaited else More.NO


class Tracking:
    def __init__(self, node, descriptors=0, optional=(), **settings):
        self.now = 1000.0
        self.epoch = EPOCH
        self.node = NODE
        self.inquiries = Inquiries()
        self.sources = Sources(self.emit)
        root = Root(str(node.path))
        root.descriptors = descriptors
        self.root, self.collectors = root, []
        self._collectors = Collectors(self.collectors, self.sources)
        self.tracker = Tracker(
            self.inquiries,
            self._collectors,
            self.sources,
            lambda: self.now,
            epoch=lambda: self.epoch,
        )
        self.discovery = Observer(
            root,
            StepSettings(**settings),
            self.sources,
            lambda: self.now,
            watch=True,
            optional=optional,
        )
        self.stored = []  # the samples that were made between ticks
        self._lines = []
        self._records = []
        self.earlier_ends = []  # those that the agents before it wrote

    def round(self, *, read_exits=True):
        """Exactly one round, on what inotify has to report."""
        if read_exits:
            self.tracker.read_exits()
        self._take(self.tracker.update(self.discovery.poll(), self.node))

    def wait(self, seconds=0):
        """Let time pass, with every round that the tracker asks for."""
        end = self.now + seconds
        self.round()
        while (wakeup := self.tracker.wakeup) is not None and wakeup <= end:
            self.now = max(self.now, wakeup)
            self.round()
        self.now = end

    def scan(self):
        """The first round of a tick."""
        self._take(self.tracker.update(self.discovery.scan(), self.node))

    def tick(self):
        """Returns the samples, by the name of the step."""
        self.scan()
        self.wait()
        self.tracker.sample(self.node)
        samples = [step.sample for step in self.tracker.snapshot().steps if not step.has_ended]
        return {name_of(line): line for line in msgspec.to_builtins(samples)}

    def job_samples(self):
        """Runs a tick, and returns the jobs' samples by id."""
        self.tick()
        samples = self.tracker.snapshot().job_samples
        return {line["job"]: line for line in msgspec.to_builtins(samples)}

    def collector(self, kind):
        """One that has read the node."""
        made = kind(
            Context(self.root, self.sources, self.emit, True, clock=lambda: self.now), Config()
        )
        made.read_node()
        return made

    def node_fields(self, *collectors):
        node, jobs = NodeFacts(name="n1"), self.tracker.snapshot()
        return ChainMap(*(each.node_fields(node, jobs) for each in collectors))

    def reload(self, **settings):
        self.discovery.configure(StepSettings(**settings))
        return self.tick()

    def stop(self):
        self.round()
        self._take(self.tracker.stop(self.node))

    def lines(self, event, **fields):
        return matching(self._lines, event, **fields)

    def take(self, event):
        """The lines of an event that the test expects, and that the fixture would fail it for."""
        taken = self.lines(event)
        self._lines = [line for line in self._lines if line not in taken]
        return taken

    def lives(self):
        return lives_in(self._lines)

    def assert_each_start_precedes_its_end(self):
        events = {}
        for line in self._lines:
            if key := line.get("step_key") or line.get("job_key"):
                events.setdefault(key, []).append(line["event"])
        pairs = (["step_started", "step_ended"], ["job_started", "job_ended"])
        unpaired = {key: found for key, found in events.items() if found not in pairs}
        assert not unpaired, f"{unpaired} in {self.events()}"

    def events(self):
        """The starts and ends in order, such as ``step_ended 7.0``."""
        return [f"{line['event']} {name_of(line)}" for line in self._lines if "job_key" in line]

    def last_records(self):
        """What the history keeps of all that is running."""
        workload = self.tracker.snapshot()
        return [*workload.job_samples, *workload.step_samples]

    def take_records(self):
        """The starts and ends since the last call."""
        taken, self._records = self._records, []
        return taken

    def restarted(self, track, node, *, after=0, **settings):
        """The agent that follows this one, once that has been killed."""
        following = track(node, tick=False, **settings)
        following.now, following.epoch = self.now + after, self.epoch
        own = [record_of(line) for line in self._lines if line["event"].endswith("_ended")]
        following.earlier_ends = self.earlier_ends + own
        following.tracker.remember(self.last_records(), unseen_ends=following.earlier_ends)
        following.tick()
        return following

    def _take(self, result):
        self.emit(*result.lines)
        self.stored += result.to_store
        self._collectors.follow(self.tracker.live_jobs)

    def emit(self, *records):
        self._records += (record for record in records if isinstance(record, UseRecord))
        self._lines += msgspec.to_builtins(records)


def name_of(line):
    return ".".join(filter(None, (line["job"], line.get("step"))))


def lives_in(lines):
    """How many starts and ends each step has had."""
    starts, ends = (
        Counter(map(name_of, matching(lines, event))) for event in ("step_started", "step_ended")
    )
    return {name: (starts[name], ends[name]) for name in starts | ends}


def declare(node, job, step=None, **figures):
    subject = files.Subject(str(job), None if step is None else str(step))
    files.declare(Root(str(node.path)), subject, files.Declaration(**figures))


def withdraw(node, job, step=None):
    """This one declaration, and not those of a job's steps."""
    subject = files.Subject(str(job), None if step is None else str(step))
    (node.path / files.DIRECTORY / subject.file).unlink()


def overflow_inotify(node):
    """Fill the queue of whoever watches the node's cgroups, so that all later events are lost."""
    queue = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    watched = node.mount if node.cgroup == "v2" else node.mount / "freezer"
    here, there = watched / "noise", watched / "more-noise"
    here.touch()
    for _ in range(queue // 2):  # a rename is two events
        here, there = here.rename(there), here
    here.unlink()
