"""All that the readings of one job's processes add up to."""

from msgspec import Struct

from agent.collectors.processes import programs, thread_use
from agent.collectors.processes.programs import Tallies
from agent.collectors.processes.reading import Process, Reading
from agent.records import JobRecord, Program, ThreadUse

# A job with one of these waits for a person, as does one with a terminal.
_SERVERS = (
    *("jupyter-lab", "jupyter-note", "jupyter-server", "jupyterhub", "batchspawner"),
    *("code-server", "rserver", "rsession", "Xvnc", "Xtigervnc"),
)


class Summary(Struct, frozen=True, kw_only=True):
    last: Reading | None = None
    tallies: Tallies = {}
    uses: tuple[ThreadUse, ...] = ()
    is_interactive: bool = False
    resumed_at: float | None = None  # by the uptime; a record has the processes that are older
    # What the job's record shows of those:
    shown_programs: tuple[Program, ...] = ()
    shown_uses: tuple[ThreadUse, ...] = ()

    @classmethod
    def of_record(cls, last: JobRecord, read_at: float) -> "Summary":
        tallies = programs.restored(last.programs or (), read_at)
        return cls(
            tallies=tallies,
            uses=last.thread_use or (),
            is_interactive=bool(last.interactive),
            shown_programs=programs.shown(tallies),
            shown_uses=last.thread_use or (),
        )

    def add(self, reading: Reading, *, is_suspended: bool) -> "Summary":
        """The first reading after a restart is only a baseline: the record has the work before."""
        last, uses = self.last, self.uses
        is_resumed = last is None and bool(self.tallies)
        works = [] if is_resumed else list(thread_use.work_between(last, reading))
        if use := thread_use.use_of(works, reading):
            uses = thread_use.with_use(uses, use)
        # On cgroup v1, a frozen thread has the state of one that waits for storage.
        awake_seconds = reading.at - last.at if last and not is_suspended else 0.0
        resumed_at = reading.uptime if is_resumed else self.resumed_at
        interval = programs.Interval(last, reading, works, awake_seconds, resumed_at)
        tallies = programs.with_interval(self.tallies, interval)
        own = [each for each in reading.processes.values() if not each.place.is_extern]
        return Summary(
            last=reading if last or reading.processes else None,
            tallies=tallies,
            uses=uses,
            is_interactive=_wait_for_a_person(own) if own else self.is_interactive,
            resumed_at=resumed_at,
            shown_programs=programs.shown(tallies),
            shown_uses=thread_use.shown(uses),
        )


def _wait_for_a_person(processes: list[Process]) -> bool:
    """A shell beside a batch script does not count: it may be there to see why the job hangs."""
    script = [each for each in processes if each.place.step == "batch"]
    has_terminal = any(each.stat.has_terminal for each in script or processes)
    return has_terminal or any(each.name.startswith(_SERVERS) for each in processes)
