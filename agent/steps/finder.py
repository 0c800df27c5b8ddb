"""Makes a `Step` of each step that the cgroups hold or a launcher declares."""

import os
import time
from collections.abc import Callable
from functools import partial
from weakref import WeakValueDictionary

from agent.config.settings import StepSettings
from agent.errors import printable
from agent.formats.digest import digest
from agent.node.kernel import boot_id
from agent.node.root import Root
from agent.node.watch import Watcher
from agent.runtime.sources import Sources
from agent.steps.cgroup import Cgroup
from agent.steps.declarations import Declaration, Subject
from agent.steps.declared import Declared
from agent.steps.grants import Grant
from agent.steps.layouts import BUILT_IN, Trail, from_pattern
from agent.steps.life import Life
from agent.steps.model import Job, Step
from agent.steps.mounts import Mounts, find_mounts
from agent.steps.tree import Directory, Tree

WALK_SECONDS = 3600.0  # between walks of the whole tree, for whatever inotify did not tell


class Finder:
    """Calls `on_found` with each new step, and keeps informed its `life`, which calls `on_turn`.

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
        on_turn: Callable[[Life], None],
        on_declared: Callable[[], None],
    ) -> None:
        self.settings = settings
        self.mounts: Mounts = {}
        self.was_thorough = True
        self._has_root = True
        self._walk_due = 0.0
        self._stamps: dict[str, object] = {}
        self._root = root
        self._sources = sources
        self._watch = watch
        self._on_found = on_found
        self._on_turn = on_turn
        self._on_declared = on_declared
        self._watcher = Watcher(root, sources, on_overflow=self.rescan)
        self._tree = Tree(root, self._watcher, sources, self)
        self._declared = Declared(root, self._watcher, sources, self._declaration_changed)
        self._jobs: dict[str, Job] = {}  # by the path of the job's cgroup
        self._in_cgroups: dict[Directory, Step] = {}
        self._only_declared: dict[Subject, Step] = {}
        self._only_declared_jobs: WeakValueDictionary[str, Job] = WeakValueDictionary()
        self._boot_id: str | None = None
        self._is_first_look = True  # at the node, its mounts or the patterns
        self._is_catching_up = False

    @property
    def timely(self) -> bool:
        """Whether what is seen now has only just happened."""
        return self._watch and not self._is_catching_up and self._watcher.trouble is None

    @property
    def is_blind(self) -> bool:
        """Whether no cgroup can be read, so that nothing can be said of their steps."""
        return "cgroups" in self._sources.failures or not self._has_root

    @property
    def blind_spot(self) -> str | None:
        """Why there may be steps that were not found."""
        if not self._has_root:
            return printable(f"{self._root.path}: no such directory")
        of_directory = next(iter(self._tree.unreadable.values()), None)
        return self._sources.failures.get("cgroups") or of_directory

    @property
    def can_see_jobs(self) -> bool:
        """Whether jobs would show if there were any: in a cgroup mount, or as declarations."""
        return bool(self.mounts) or self._declared.has_directory

    def scan(self) -> None:
        """Catch up with the node. While inotify tells of every change, that needs no walk."""
        self._watcher.deliver()
        self._scan(
            thorough=not self.timely
            or bool(self._tree.unreadable)
            or time.monotonic() > self._walk_due
        )

    def rescan(self) -> None:
        self._scan(thorough=True)

    def configure(self, settings: StepSettings) -> None:
        self.settings = settings
        self._walk_due = 0.0

    def _scan(self, *, thorough: bool) -> None:
        self.was_thorough = thorough
        self._is_catching_up = self._is_first_look or self._watcher.trouble is not None
        if self._watch:
            self._watcher.resume()
        try:
            if thorough:
                self._boot_id = boot_id(self._root) or self._boot_id
            if self._have_mounts_moved() or thorough or self.is_blind or not self.mounts:
                self._has_root = self._root.exists()
                is_usual = self.settings.cgroup_mount == StepSettings().cgroup_mount
                self._sources.read("cgroups", self._scan_cgroups, optional=is_usual)
            # A root that is away for a while ends no step.
            if (self._declared.may_have_changed() or self.was_thorough) and self._has_root:
                self._declared.scan(self.settings.declared_expire)
        finally:
            self._is_catching_up = self._is_first_look = False
        self._sources.report("inotify", self._watcher.trouble)

    def close(self) -> None:
        self._watcher.deliver()
        self._watcher.close()

    def homes(self) -> dict[str, list[str]]:
        return self._tree.homes() if self.mounts else {}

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
        layout = trail.layout
        cgroup_at = partial(Cgroup, self._root, trail.mounts)
        job_path = trail.job_path or directory.path
        is_whole_job = job_path == directory.path
        if (job := self._jobs.get(job_path)) is None:
            job = self._jobs[job_path] = Job(
                scheduler=layout.scheduler,
                id=trail.job or trail.sluid,
                cgroup=cgroup_at(job_path, has_tasks=is_whole_job),
                is_sluid=bool(trail.sluid),
                node_name=trail.node or None,
                uid=int(trail.uid) if trail.uid else None,
            )
        step = self._in_cgroups[directory] = Step(
            job=job,
            id=trail.step or None,
            key=os.urandom(8).hex(),  # for want of a directory to know it by
            life=self._life(runs_once=layout.runs_once and trail.step != "extern"),
            cgroup=job.cgroup if is_whole_job else cgroup_at(directory.path + layout.workload),
            supervisor=cgroup_at(f"{directory.path}/slurm") if job.is_sluid else None,
        )
        if not directory.identities:
            step.life.first_in = None
        self._on_found(step)
        self.stirred(directory)

    def stirred(self, directory: Directory, *, tasks_moved: bool = False) -> None:
        step = self._in_cgroups[directory]
        if step.life.is_over or not directory.identities:
            return
        if not step.life.has_begun:
            step.key = self._key(directory.path, next(iter(directory.identities.values())))
            step.job.look()
        step.look(timely=self.timely)
        if tasks_moved and step.usage.cpu_seconds is None:
            step.life.missed_tasks()

    def vanished(self, directory: Directory) -> None:
        self._jobs.pop(directory.path, None)
        if step := self._in_cgroups.pop(directory, None):
            step.end(timely=self.timely)

    def _have_mounts_moved(self) -> bool:
        """inotify does not tell of a mount, nor of a directory above those that it watches."""
        places = {self.settings.cgroup_mount.strip("/"), *self.mounts.values()}
        before, self._stamps = self._stamps, {place: self._root.stamp(place) for place in places}
        return self._stamps != before

    def _scan_cgroups(self) -> None:
        base = self.settings.cgroup_mount.strip("/")
        was_blind, self.mounts = not self.mounts, {}
        self.mounts = find_mounts(self._root, base)
        patterns = (pattern.removeprefix(f"{base}/") for pattern in self.settings.patterns)
        if self._tree.aim(self.mounts, [*BUILT_IN, *map(from_pattern, patterns)]) or was_blind:
            self._is_catching_up = self._is_first_look = self.was_thorough = True
        if self.was_thorough:
            self._walk_due = time.monotonic() + WALK_SECONDS
            self._tree.scan()

    def _declaration_changed(self, subject: Subject, declaration: Declaration | None) -> None:
        if declaration is None:
            if gone := self._only_declared.pop(subject, None):
                gone.end(timely=self.timely)
        elif subject.step is None:
            for step in (*self._in_cgroups.values(), *self._only_declared.values()):
                if step.job.id == subject.job:
                    self.apply_declarations(step)
        else:
            step = self._only_declared.get(subject) or self._step_for(subject, declaration)
            self.apply_declarations(step)
        self._on_declared()

    def _step_for(self, subject: Subject, declaration: Declaration) -> Step:
        """The cgroup step that is declared, or else a new one that has no cgroup."""
        job = None
        for step in self._in_cgroups.values():
            if step.job.id == subject.job and not step.life.is_over:
                if step.id == subject.step:
                    return step
                job = step.job
        job = job or self._only_declared_jobs.setdefault(subject.job, Job("declared", subject.job))
        step = self._only_declared[subject] = Step(
            job=job,
            id=subject.step,
            key=self._key(subject.file, declaration.instance),
            life=self._life(runs_once=False),
        )
        self._on_found(step)
        step.life.saw(populated=True, cpu_seconds=None, timely=self.timely)
        return step

    def _life(self, *, runs_once: bool) -> Life:
        return Life(
            self._on_turn, runs_once=runs_once, timely=self.timely, is_old=self._is_first_look
        )

    def _key(self, place: str, identity: object) -> str:
        return digest(ascii((self._boot_id, place, identity)).encode(), 8)
