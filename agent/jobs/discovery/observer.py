"""Turns what happens to the cgroups and the declarations into observations for the tracker."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from agent.cgroups import watcher as cgroups
from agent.cgroups.layout import Match
from agent.cgroups.mounts import UNIFIED, Mounts, find_mounts
from agent.cgroups.reader import Cgroup
from agent.config.settings import StepSettings
from agent.errors import printable
from agent.formats.digest import digest
from agent.jobs.discovery import observations as seen
from agent.jobs.discovery.nested_schedulers import NestedSchedulers
from agent.jobs.discovery.observations import Observation, Place, Timing
from agent.jobs.discovery.stale_cgroups import StaleCgroups
from agent.node.inotify import Inotify
from agent.node.kernel import boot_id
from agent.node.root import Root
from agent.runtime.sources import Sources
from agent.schedulers import patterns
from agent.schedulers.declared import watcher as declarations
from agent.schedulers.registry import BUILT_IN
from agent.schedulers.reported import label
from agent.schedulers.scheduler import Scheduler

WALK_SECONDS = 3600.0  # between walks of the whole tree, in case inotify has missed something

_SCHEDULERS = {layout: scheduler for scheduler in BUILT_IN for layout in scheduler.layouts}


class Coverage(Struct, frozen=True, kw_only=True):
    """Where jobs were looked for, and whether that can have found them all."""

    mounts: Mounts
    sought: tuple[Scheduler, ...]
    homes: Mapping[str, list[str]]  # each scheduler that is in use here, and its directories
    can_see_jobs: bool  # there is a cgroup mount, or a directory of declarations
    error: str | None  # why steps may be missing

    @property
    def looked_for(self) -> list[str]:
        return [scheduler.name for scheduler in self.sought]


class Observer:
    """Without `watch` it uses no inotify, and every scan walks the whole tree.

    `optional` names the schedulers that the config has turned on.
    """

    def __init__(
        self,
        root: Root,
        settings: StepSettings,
        sources: Sources,
        clock: Callable[[], float],
        *,
        watch: bool,
        optional: Collection[str] = (),
    ) -> None:
        self._root = root
        self._settings = settings
        self._optional = optional
        self._sources = sources
        self._clock = clock
        self._watch = watch
        self._inotify = Inotify(root)
        self._cgroups = cgroups.CgroupWatcher(root, self._inotify)
        self._declarations = declarations.DeclarationWatcher(
            root, self._inotify, sources, is_daemon=watch
        )
        self._stale = StaleCgroups()
        self._nested = NestedSchedulers(lambda: (path for _, path in self._cgroups.homes()))
        self._patterns = _patterns_of(settings)
        self._mounts: Mounts = {}
        self._mount_stamps: dict[str, object] = {}
        self._v1_jobs: dict[str, Cgroup] = {}  # by the path of each step
        self._boot_id: str | None = None
        self._has_root = True
        self._has_scanned = False
        self._walk_due = 0.0

    @property
    def descriptor(self) -> int | None:
        """It is readable when `poll` has something to report."""
        return self._inotify.descriptor

    def configure(self, settings: StepSettings, optional: Collection[str] = ()) -> None:
        if settings.patterns != self._settings.patterns:
            self._patterns = _patterns_of(settings)
        self._settings, self._optional = settings, optional
        self._walk_due = 0.0

    def poll(self) -> list[Observation]:
        """What inotify has to report. It never blocks."""
        changes, overflowed = self._inotify.read()
        found = self._translate(
            self._declarations.update(changes), self._cgroups.update(changes), self._timing()
        )
        if self._inotify.error:
            self._report_inotify()
        return found + self._catch_up() if overflowed else found

    def scan(self) -> list[Observation]:
        """All that a tick must know. While inotify reports every change, that needs no walk."""
        found = self.poll() + self._catch_up()
        if self._can_read_cgroups():
            found += self._nested.filter(self._stale.check(self._clock()))
        can_read = self._can_read_cgroups()
        has_gaps = self._cgroups.unreadable or "declared" in self._sources.failures
        return [*found, seen.ScanEnded(can_read, can_read and not has_gaps, timing=self._timing())]

    def coverage(self) -> Coverage:
        homes: dict[str, list[str]] = {}
        for layout, path in self._cgroups.homes() if self._mounts else ():
            homes.setdefault(_SCHEDULERS[layout].name, []).append(printable(path))
        errors = (
            None if self._has_root else printable(f"{self._root.path}: no such directory"),
            self._sources.failures.get("cgroups"),
            *self._cgroups.unreadable.values(),
        )
        return Coverage(
            mounts=self._mounts,
            sought=tuple(self._schedulers()),
            homes=homes,
            can_see_jobs=bool(self._mounts) or self._declarations.has_directory,
            error=next(filter(None, errors), None),
        )

    def close(self) -> None:
        self._inotify.close()
        self._stale.close()

    def _schedulers(self) -> list[Scheduler]:
        return [each for each in BUILT_IN if not each.is_optional or each.name in self._optional]

    def _is_in_use(self, scheduler: str) -> bool:
        layouts = (layout for layout, _ in self._cgroups.homes()) if scheduler else ()
        return any(_SCHEDULERS[layout].name == scheduler for layout in layouts)

    def _timing(self) -> Timing:
        return Timing.LIVE if self._watch and not self._inotify.error else Timing.LATE

    def _can_read_cgroups(self) -> bool:
        return self._has_root and "cgroups" not in self._sources.failures

    def _catch_up(self) -> list[Observation]:
        """Find what inotify cannot report, or has failed to."""
        timing = self._timing() if self._has_scanned else Timing.BEFORE
        is_walk_due = self._clock() >= self._walk_due or bool(self._cgroups.unreadable)
        must_walk = is_walk_due or timing is not Timing.LIVE
        self._has_scanned = True
        if self._watch:
            self._inotify.resume()
        of_cgroups: list[cgroups.Event] = []
        if (
            self._have_mounts_moved()
            or must_walk
            or not (self._mounts and self._can_read_cgroups())
        ):
            self._has_root = self._root.exists()
            self._boot_id = boot_id(self._root) or self._boot_id
            is_default = self._settings.cgroup_mount == StepSettings().cgroup_mount
            with self._sources.collect("cgroups", optional=is_default):
                if self._find_mounts():
                    timing, must_walk = Timing.BEFORE, True
                if must_walk:
                    self._walk_due = self._clock() + WALK_SECONDS
                    of_cgroups = self._cgroups.scan()
        # A root that is away for a while ends no step.
        declared = self._declarations.scan(self._settings.declared_expire) if self._has_root else []
        self._report_inotify()
        return self._translate(declared, of_cgroups, timing)

    def _have_mounts_moved(self) -> bool:
        """inotify reports neither a mount, nor a change above the directories that it watches."""
        places = {self._settings.cgroup_mount.strip("/"), *self._mounts.values()}
        before, self._mount_stamps = self._mount_stamps, {p: self._root.stamp(p) for p in places}
        return self._mount_stamps != before

    def _find_mounts(self) -> bool:
        """Find the mounts. Returns whether there is anything that has not been watched so far."""
        had_mounts, self._mounts = bool(self._mounts), {}
        self._mounts = find_mounts(self._root, self._settings.cgroup_mount.strip("/"))
        layouts = [
            layout for each in (*self._schedulers(), self._patterns) for layout in each.layouts
        ]
        return self._cgroups.follow(self._mounts, layouts) or not had_mounts

    def _report_inotify(self) -> None:
        error = self._inotify.error
        self._sources.report("inotify", error and f"{error}, so short steps may be missing")

    def _translate(
        self,
        declared: Iterable[declarations.Event],
        of_cgroups: Iterable[cgroups.Event],
        timing: Timing,
    ) -> list[Observation]:
        found = (each for event in of_cgroups for each in self._of_cgroup(event, timing))
        return [
            *(each for event in declared for each in self._of_declaration(event, timing)),
            *self._nested.filter(self._stale.filter(found)),
        ]

    def _of_declaration(self, event: declarations.Event, timing: Timing) -> Iterator[Observation]:
        match event:
            case declarations.Made(subject, declaration, identity, written) if declaration:
                key = self._key(subject.file, identity)
                job_key = self._key("job", key) if subject.step else key
                reported = declaration.allocation()
                shows_all_use = timing is Timing.LIVE and self._is_in_use(declaration.scheduler)
                yield seen.Declared(
                    subject, reported, key, job_key, written, shows_all_use, timing=timing
                )
            case declarations.Made(subject) if subject.step:
                yield seen.MissedDeclaration(subject)
            case declarations.Removed(subject, has_expired):
                yield seen.Withdrawn(subject, timing=Timing.LATE if has_expired else timing)

    def _of_cgroup(self, event: cgroups.Event, timing: Timing) -> Iterator[Observation]:
        match event:
            case cgroups.Appeared(path, match, mounts, None):
                place = self._place(path, match, mounts)
                if place.cgroup is place.job_cgroup:  # a newer job may have its path by now
                    place = replace(place, job_key=seen.random_key())
                yield seen.Missed(place)
            case cgroups.Appeared(path, match, mounts, identity):
                place = self._place(path, match, mounts)
                if UNIFIED not in mounts or len(mounts) > 1:
                    self._v1_jobs[path] = place.job_cgroup
                yield seen.Found(place, self._key(path, identity), timing=timing)
            case cgroups.Changed(path, identity, tasks_moved):
                key, job_key = self._key(path, identity), self._later_job_key(path)
                yield seen.Changed(path, key, tasks_moved, job_key, timing=timing)
            case cgroups.Vanished(path):
                self._v1_jobs.pop(path, None)
                self._sources.forget(printable(f"cgroup /{path}"))
                yield seen.Gone(path, timing=timing)
            case cgroups.ListingChanged(path, error):
                self._sources.report(printable(f"cgroup /{path}"), error)
            case cgroups.Overlooked(path, matches) if any(map(_may_hold_steps, matches)):
                loss = f"{path} came and went too fast to see its steps"
                self._sources.report("inotify", printable(loss))

    def _place(self, path: str, match: Match, mounts: Mounts) -> Place:
        ids = {group.name: group.value for group in match.groups}
        job = match.group("job") or match.group("alias")
        scheduler = _SCHEDULERS.get(match.layout, self._patterns)
        job_cgroup = Cgroup(self._root, mounts, job.path if job else path, scheduler.limits)
        own = Cgroup(self._root, mounts, path + match.layout.workload, scheduler.limits)
        return Place(
            path=path,
            cgroup=job_cgroup if job_cgroup.path == path else own,
            job_cgroup=job_cgroup,
            scheduler=scheduler,
            job_id=scheduler.read_id(job.value) if job else "",
            job_key=self._job_key(job_cgroup) or seen.random_key(),
            is_alias="alias" in ids,
            is_container=match.layout.is_container,
            step_id=ids.get("step"),
            uid=int(ids["uid"]) if "uid" in ids else None,
            node_name=ids.get("node"),
            cluster=label(ids.get("cluster")),
        )

    def _job_key(self, job: Cgroup) -> str | None:
        identity = job.identity()
        return None if identity is None else self._key("job", (job.path, identity))

    def _later_job_key(self, step_path: str) -> str | None:
        """On v1, a job can be found before it is in the hierarchy that its key comes from."""
        if (job := self._v1_jobs.get(step_path)) is None:
            return None
        key = self._job_key(job)
        # If the step is gone, the job's next run may have that path already.
        return None if Cgroup(self._root, job.mounts, step_path).identity() is None else key

    def _key(self, place: str, identity: object) -> str:
        """The same after a restart of the agent, and new for a cgroup that is made again."""
        return digest(ascii((self._boot_id, place, identity)).encode(), 8)


def _patterns_of(settings: StepSettings) -> Scheduler:
    return patterns.scheduler_of(settings.patterns, settings.cgroup_mount.strip("/"))


def _may_hold_steps(match: Match) -> bool:
    """Services and slices come and go on every node. A job's or a user's directory is a loss."""
    is_deep = match.depth > 1 and (match.is_at_home or match.layout.is_fallback)
    return is_deep or bool(match.group("job") or match.group("alias"))
