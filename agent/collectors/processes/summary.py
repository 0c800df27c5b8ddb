"""All that the readings of one job's processes add up to."""

from msgspec import Struct

from agent.collectors.processes import programs, thread_use
from agent.collectors.processes.programs import Tallies
from agent.collectors.processes.reading import Process, Reading
from agent.records import JobRecord, Program, ThreadUse

# A job with one of these waits for a person, as does one with a terminal.
_SERVERS = ("jupyter", "code-server", "rserver", "rsession", "Xvnc", "Xtigervnc", "tensorboard")


class Summary(Struct, frozen=True, kw_only=True):
    last: Reading | None = None
    tallies: Tallies = {}
    uses: tuple[ThreadUse, ...] = ()
    is_interactive: bool = False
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
        tallies = programs.with_reading(self.tallies, last, reading, works, awake_seconds)
        has_person = any(map(_waits_for_a_person, reading.processes.values()))
        return Summary(
            last=reading if last or reading.processes else None,
            tallies=tallies,
            uses=uses,
            is_interactive=self.is_interactive or has_person,
            shown_programs=programs.shown(tallies),
            shown_uses=thread_use.shown(uses),
        )


def _waits_for_a_person(process: Process) -> bool:
    """A login to the extern step does not count: it may be there to see why the job hangs."""
    has_terminal = process.stat.has_terminal and not process.place.is_extern
    return has_terminal or process.name.startswith(_SERVERS)
