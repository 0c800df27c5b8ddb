"""Which of a job's programs is the one to name, and the sums of how its threads worked."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from agent.errors import printable
from agent.records import JobRecord, Program, ThreadUse
from agent.runs.figures import total

# These only start others, and wait for them.
_LAUNCHERS = frozenset(
    "sh bash dash zsh ksh csh tcsh slurm_script slurmstepd srun mpirun mpiexec prterun orterun "  # noqa: SIM905
    "orted prted hydra_pmi_proxy mpiexec.hydra time timeout tee starter starter-suid".split()
)


def weight(program: Program) -> tuple[int, bool, int]:
    """The greatest is the job's main program. Under a second of CPU time says nothing."""
    return int(program.cpu_seconds), program.name not in _LAUNCHERS, program.mem_peak_bytes or 0


def named(job: JobRecord) -> Iterator[Program]:
    """Its programs without the remainder, the main one first."""
    return (each for each in job.programs or () if each.name is not None)


def last_running(job: JobRecord) -> str | None:
    """The chief program at the last reading."""
    return next((each.name for each in named(job) if each.running), None)


def in_words(name: str | None) -> str:
    """A program's name is its owner's text, and can be empty."""
    return printable(name) if name and name.strip() else "a program with no name"


def sum_of(uses: Sequence[ThreadUse]) -> ThreadUse:
    """The longest, with the times of them all."""
    if len(uses) == 1:
        return uses[0]
    waited = total(use.cpu_wait_seconds for use in uses)
    return replace(
        max(uses, key=lambda use: use.seconds),
        seconds=round(sum(use.seconds for use in uses), 2),
        cpu_seconds=round(sum(use.cpu_seconds for use in uses), 2),
        cpu_wait_seconds=waited and round(waited, 2),
    )
