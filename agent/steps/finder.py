"""Makes a `Step` of each step that the cgroups hold or a launcher declares."""

import hashlib
import os
from collections.abc import Callable
from functools import partial

from agent.config.settings import StepSettings
from agent.errors import SourceError
from agent.node.kernel import boot_id
from agent.node.root import Root
from agent.node.sources import Sources
from agent.node.watch import Watcher
from agent.steps.cgroup import Cgroup
from agent.steps.declarations import Declaration, Subject
from agent.steps.declared import Declared
from agent.steps.grants import Grant
from agent.steps.layouts import BUILT_IN, from_pattern
from agent.steps.life import Life
from agent.steps.model import Job, Step
from agent.steps.mounts import Mounts, find_mounts
from agent.steps.tree import Directory, Trail, Tree


class Finder:
    """Calls `on_found` with each new step, and from then on keeps the step's `life` informed.

    It scans when asked. With `watch` it also hears of changes as they happen.
    """

    def __init__(
        self,
        root: Root,
        settings: StepSettings,
        sources: Sources,
        *,
        watch: bool,
        on_found: Callable[[Step], None],
        on_declared: Callable[[], None],
    ) -> None:
        self.settings = settings
        self.mounts: Mounts = {}
        self._root = root
        self._sources = sources
        self._watch = watch
        self._on_found = on_found
        self._on_declared = on_declared
        self._watcher = Watcher(root, sources, on_overflow=self.scan)
        self._tree = Tree(root, self._watcher, sources, self)
        self._declared = Declared(root, self._watcher, sources, self._declaration_changed)
        self._jobs: dict[str, Job] = {}  # by the path of the job's cgroup
        self._in_cgroups: dict[Directory, Step] = {}
        self._only_declared: dict[Subject, Step] = {}
        self._boot_id: str | None = None
        self._first_scan = True
        self._scanning = False

    @property
    def timely(self) -> bool:
        """Whether what is seen now has only just happened."""
        return self._watch and not self._scanning and self._watcher.trouble is None

    @property
    def is_blind(self) -> bool:
        """Whether the cgroups cannot be read, so that nothing can be said of the steps."""
        return "cgroups" in self._sources.failures or not self._root.exists()

    def scan(self) -> None:
        self._watcher.deliver()
        if self._watch:
            self._watcher.resume()
        self._scanning = True
        try:
            self._boot_id = boot_id(self._root) or self._boot_id
            self._sources.read("cgroups", self._scan_cgroups, optional=True)
            if self._root.exists():  # a root that is away for a while ends no step
                self._declared.scan(self.settings.declared_expire)
        finally:
            self._scanning = self._first_scan = False
        self._sources.report("inotify", self._watcher.trouble)

    def close(self) -> None:
        self._watcher.deliver()
        self._watcher.close()

    def declared_jobs(self) -> dict[str, Grant]:
        standing = self._declared.standing
        return {each.job: standing[each].grant() for each in standing if each.step is None}

    def apply_declarations(self, step: Step) -> None:
        """Give `step` what is declared of it and its job. That outlasts a withdrawal."""
        if of_job := self._declared.standing.get(Subject(step.job.id, None)):
            step.job.declared = of_job.grant()
        if step.id and (own := self._declared.standing.get(Subject(step.job.id, step.id))):
            step.declared = own.grant()

    def take_declared_twin(self, step: Step) -> Step | None:
        """The step that was known by its declaration alone, now that `step` is its cgroup."""
        if step.cgroup is None:
            return None
        return self._only_declared.pop(Subject(step.job.id, step.id), None)

    def appeared(self, directory: Directory, trail: Trail) -> None:
        ids, layout = trail.ids, trail.layout
        cgroup_at = partial(Cgroup, self._root, trail.mounts)
        job_path = trail.job_path or directory.path
        if (job := self._jobs.get(job_path)) is None:
            job = self._jobs[job_path] = Job(
                scheduler=layout.scheduler,
                id=ids.get("job") or ids["sluid"],
                cgroup=cgroup_at(job_path),
                is_sluid="sluid" in ids,
                node_name=ids.get("node"),
                uid=int(ids["uid"]) if "uid" in ids else None,
            )
        is_whole_job = job_path == directory.path
        step = self._in_cgroups[directory] = Step(
            job=job,
            id=ids.get("step"),
            key=os.urandom(8).hex(),  # for want of a directory to know it by
            life=self._life(runs_once=layout.runs_once and ids.get("step") != "extern"),
            cgroup=job.cgroup if is_whole_job else cgroup_at(directory.path + layout.workload),
            supervisor=cgroup_at(f"{directory.path}/slurm") if job.is_sluid else None,
        )
        if not directory.identities:
            step.life.first_in = None
        self._on_found(step)
        self.stirred(directory)

    def stirred(self, directory: Directory) -> None:
        step = self._in_cgroups[directory]
        if step.life.over.done() or not directory.identities:
            return
        if not step.life.begun.done():
            step.key = self._key(directory.path, next(iter(directory.identities.values())))
            step.job.look()
        step.look(timely=self.timely)

    def vanished(self, directory: Directory) -> None:
        self._jobs.pop(directory.path, None)
        if step := self._in_cgroups.pop(directory, None):
            step.life.end(timely=self.timely)

    def _scan_cgroups(self) -> None:
        try:
            mounts = find_mounts(self._root, self.settings.cgroup_mount.strip("/"))
        except SourceError:
            self.mounts = {}
            raise
        self.mounts = mounts
        self._tree.scan(mounts, [*BUILT_IN, *map(from_pattern, self.settings.patterns)])

    def _declaration_changed(self, subject: Subject, declaration: Declaration | None) -> None:
        relatives = [
            step
            for step in (*self._in_cgroups.values(), *self._only_declared.values())
            if step.job.id == subject.job and not step.life.over.done()
        ]
        if declaration is None:
            if gone := self._only_declared.pop(subject, None):
                gone.life.end(timely=self.timely)
        elif subject.step is not None and all(step.id != subject.step for step in relatives):
            step = self._only_declared[subject] = Step(
                job=relatives[0].job if relatives else Job("declared", subject.job),
                id=subject.step,
                key=self._key(subject.file, declaration.instance),
                life=self._life(runs_once=False),
            )
            relatives.append(step)
            self._on_found(step)
            step.life.saw(populated=True, cpu_seconds=None, timely=self.timely)
        for step in relatives:
            self.apply_declarations(step)
        self._on_declared()

    def _life(self, *, runs_once: bool) -> Life:
        return Life(runs_once=runs_once, timely=self.timely, before_agent=self._first_scan)

    def _key(self, place: str, identity: object) -> str:
        return hashlib.blake2b(
            ascii((self._boot_id, place, identity)).encode(), digest_size=8
        ).hexdigest()
