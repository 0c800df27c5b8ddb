"""Answers the tracker's questions in the background, since each of them can block."""

import asyncio
from functools import partial
from weakref import WeakKeyDictionary

from agent.jobs.identity.answers import Answer, More
from agent.jobs.identity.controller import Controller
from agent.jobs.job import Job, Step
from agent.jobs.lifecycle.state import Phase
from agent.node.accounts import user_name
from agent.node.root import Root
from agent.runtime.lookup import Lookup
from agent.runtime.sources import Sources
from agent.runtime.threads import ThreadPool
from agent.schedulers.declared import outcomes
from agent.schedulers.reported import Outcome, ReportedAllocation
from agent.schedulers.scheduler import ResolvedJob

_RETRY_SECONDS = 0.05  # before another search for a job's id


class BackgroundInquiries:
    def __init__(
        self, root: Root, controller: Controller, sources: Sources, *, watch: bool
    ) -> None:
        self._watch = watch  # a command sees no step's end, which alone has srun's options
        self._root = root
        self._controller = controller
        self._sources = sources
        self._names = Lookup(partial(user_name, root))
        self._id_pool = ThreadPool(threads=4)
        self._id_searches: WeakKeyDictionary[Job, asyncio.Task[ResolvedJob | None]] = (
            WeakKeyDictionary()
        )
        self._srun_pool = ThreadPool(threads=2)
        self._srun_reads: WeakKeyDictionary[Step, asyncio.Task[tuple[str, ...] | None]] = (
            WeakKeyDictionary()
        )

    def user_name(self, uid: int) -> Answer[str]:
        name = self._names.get(uid)
        return Answer(name, More.SOON if name is None and self._names.expects(uid) else More.NO)

    def resolve(self, job: Job) -> Answer[ResolvedJob]:
        search = self._id_searches.get(job)
        if search and not search.done():
            return Answer(more=More.SOON)
        found = search.result() if search else None
        if found and found.is_final:
            return Answer(found)
        if job.has_directory:
            self._id_searches[job] = asyncio.create_task(
                self._search_id(job, is_retry=bool(search))
            )
        return Answer(found, More.SOON if job.has_directory else More.NO)

    def allocation(self, tracked: Job | Step) -> Answer[ReportedAllocation]:
        return self._controller.allocation(tracked)

    def srun_options(self, step: Step) -> tuple[str, ...] | None:
        if read := self._srun_reads.get(step):
            return read.result() if read.done() else None
        if self._watch and step.job.is_on_first_node and step.kind.has_own_allocation:
            self._srun_reads[step] = asyncio.create_task(self._read_srun_options(step))
        return None

    def outcome(self, job: Job) -> Answer[Outcome]:
        told = self._declared_outcome(job)
        if (told and told.state) or job.identity.is_alias or job.scheduler.ask_controller is None:
            return Answer(told)
        answer = self._controller.outcome(job)
        return Answer(answer.value or told, answer.more)

    def _declared_outcome(self, job: Job) -> Outcome | None:
        last = job.origin.remembered if job.origin.was_absent else None
        if job.reported.declared is None and last is None:
            return None
        last_seen = (last.read_time or last.start_time or 0) if last else None
        return self._sources.read("outcomes", partial(outcomes.read, self._root, job.id, last_seen))

    async def _read_srun_options(self, step: Step) -> tuple[str, ...] | None:
        """They count only if the step outlasts the read, since its srun may be gone otherwise."""
        job = step.job
        script = next((each.cgroup for each in job.steps if each.kind.marks_first_node), None)

        def is_alive() -> bool:
            return step.life.phase in (Phase.PENDING, Phase.RUNNING)

        def read() -> tuple[str, ...] | None:
            return job.scheduler.launch_options(script) if script and is_alive() else None

        with self._sources.isolate(step.source):
            options = await self._srun_pool.call(read)
            return options if is_alive() else None
        return None

    async def _search_id(self, job: Job, *, is_retry: bool) -> ResolvedJob | None:
        assert job.cgroup
        await asyncio.sleep(_RETRY_SECONDS * is_retry)
        with self._sources.collect("job_ids"):
            return await self._id_pool.call(partial(job.scheduler.identify, job.cgroup))
        return None
