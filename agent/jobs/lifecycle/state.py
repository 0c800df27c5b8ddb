"""The life cycle of a job or a step: a pure function of its state, an event and the time.

docs/architecture.md draws the phases.
"""

from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

# A cgroup's limits are written up to 0.3 s after it is made. Where no file shows when the tasks
# enter, the start waits this long for them.
SETTLE_SECONDS = 1.0
# A step that has emptied can get one more task: Slurm's TaskEpilog.
LINGER_SECONDS = 0.5


class Phase(Enum):
    PENDING = auto()  # its cgroup exists, but may not have its limits yet
    RUNNING = auto()
    EMPTY = auto()  # its tasks have left, and more may come
    ENDED = auto()


class Line(Enum):
    START = auto()
    END = auto()


class LifecycleState(Struct, frozen=True, kw_only=True, gc=False):
    """A time is None unless the change was seen live, as opposed to found by a later scan."""

    runs_once: bool  # it is over once its tasks have left
    first_task_seconds: float | None = None  # how long it waits for one, whatever the ticks
    found_at: float
    already_running: bool
    phase: Phase = Phase.PENDING
    deadline: float | None = None  # when PENDING becomes RUNNING, or EMPTY becomes ENDED
    has_had_tasks: bool = False
    first_task_at: float | None = None  # when the first task entered
    last_task_at: float | None = None  # when the last task left
    released_at: float | None = None  # when a job's declaration was withdrawn, after that
    complete: bool = False  # the counters were read after the last task left
    written: Line | None = None  # the last line that was written

    @property
    def due(self) -> Line | None:
        """The line to write next. This alone gives each life one start and then one end."""
        if self.written is None and self.phase is not Phase.PENDING:
            return Line.START
        if self.written is Line.START and self.phase is Phase.ENDED:
            return Line.END
        return None

    @property
    def is_settling(self) -> bool:
        return self.phase is Phase.PENDING and self.deadline is not None

    @property
    def is_lingering(self) -> bool:
        return self.phase is Phase.EMPTY and self.runs_once


class Read(Struct, frozen=True, kw_only=True):
    """One reading of whether it has tasks, if that can be told, and then of its counters."""

    populated: bool | None
    cpu_seconds: float | None = None
    has_all_counters: bool = False  # all of its counters could be read
    seen_live: bool


class Removed(Struct, frozen=True, kw_only=True):
    seen_live: bool


class Signal(Enum):
    """The events that carry no data."""

    TIME_PASSED = auto()
    TICK = auto()
    AGENT_STOPS = auto()
    TASKS_MISSED = auto()  # tasks came or went, and the cgroup was gone before it could be read
    TASKS_FOUND = auto()  # it has tasks, whose entry was not seen
    RELEASED = auto()  # a job that has held the node with no task is no longer declared
    LINE_WRITTEN = auto()
    TOOK_OVER = auto()  # it continues a declared job or step whose start is written
    MERGED = auto()  # another job or step continues it, and writes its lines


Event = Read | Removed | Signal


def advance(life: LifecycleState, event: Event, now: float) -> LifecycleState:
    match event:
        case Signal.LINE_WRITTEN:
            return replace(life, written=life.due or life.written)
        case Signal.TOOK_OVER:
            return replace(life, written=Line.START)
        case Signal.MERGED:
            return replace(_ended(life), written=Line.END)
        case _ if life.phase is Phase.ENDED:
            return life
        case Read():
            return _after_reading(life, event, now)
        case Removed():
            return _after_removal(life, now if event.seen_live else None)
        case Signal.TASKS_MISSED:
            return _without_final_counters(life)
        case Signal.TASKS_FOUND:
            return replace(life, has_had_tasks=True, complete=False)
        case Signal.RELEASED if life.phase is Phase.EMPTY:
            return replace(life, released_at=now)
        case Signal.TICK if life.is_settling and not life.first_task_seconds:
            return _started(life)
        case Signal.AGENT_STOPS if life.is_lingering:
            return _ended(life)
        case Signal.TIME_PASSED if life.deadline is not None and now >= life.deadline:
            return _started(life) if life.is_settling else _ended(life)
    return life


def _after_reading(life: LifecycleState, read: Read, now: float) -> LifecycleState:
    seen_at = now if read.seen_live else None
    if read.populated is None:
        return _settling(life, now)
    if read.populated:
        first_task_at = life.first_task_at if life.has_had_tasks else seen_at
        life = replace(life, phase=Phase.RUNNING, deadline=None, has_had_tasks=True)
        return replace(life, first_task_at=first_task_at, last_task_at=None, complete=False)
    # Every cgroup is empty at first. CPU time shows that tasks have come and gone.
    if life.has_had_tasks or read.cpu_seconds:
        life = _emptied(life, seen_at, now)
    elif life.runs_once:  # it starts with its first task, however long that takes
        return replace(life, deadline=None, already_running=False)
    else:
        life = _settling(life, now)
    return replace(life, complete=life.complete or read.has_all_counters)


def _after_removal(life: LifecycleState, seen_at: float | None) -> LifecycleState:
    if life.phase is not Phase.EMPTY:
        life = replace(life, last_task_at=seen_at)
    if seen_at is None or life.phase is Phase.PENDING:
        life = _without_final_counters(life)
    return _ended(life)


def _settling(life: LifecycleState, now: float) -> LifecycleState:
    if life.phase is not Phase.PENDING or life.is_settling:
        return life
    if life.first_task_at is None:  # it was found late, so its limits have been written
        return _started(life)
    return replace(life, deadline=now + (life.first_task_seconds or SETTLE_SECONDS))


def _emptied(life: LifecycleState, seen_at: float | None, now: float) -> LifecycleState:
    if life.phase is Phase.EMPTY:
        return life
    return replace(
        life,
        phase=Phase.EMPTY,
        deadline=now + LINGER_SECONDS if life.runs_once else None,
        has_had_tasks=True,
        first_task_at=life.first_task_at if life.has_had_tasks else None,
        last_task_at=seen_at,
    )


def _without_final_counters(life: LifecycleState) -> LifecycleState:
    """Tasks may have run since the last reading, unless the step's only run was over by then."""
    return replace(life, complete=life.complete and life.is_lingering)


def _started(life: LifecycleState) -> LifecycleState:
    return (
        replace(life, phase=Phase.RUNNING, deadline=None) if life.phase is Phase.PENDING else life
    )


def _ended(life: LifecycleState) -> LifecycleState:
    return replace(life, phase=Phase.ENDED, deadline=None)
