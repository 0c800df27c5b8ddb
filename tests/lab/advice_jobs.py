"""The jobs whose advice is followed in advice.py. load.c explains what they run."""

from typing import NamedTuple

FILES = "/var/tmp/advice"
# Root reads these just before the first round, so they are charged to no job. In the second round
# nothing is cached.
CACHED_FILES = ("mapped-warm", "read-warm")
COLD_FILES = ("mapped-cold", "read-cold", "locked")
FILE_MEBIBYTES = 350


class Job(NamedTuple):
    name: str
    options: str
    script: str
    state: str = "COMPLETED"
    is_healthy: bool = False
    wastes: tuple[str, ...] = ()  # of "cpus", "memory" and "time": what it must halve
    finds: tuple[str, ...] = ()  # rules that it must be told of
    cause: str | None = None  # its one finding above `info`, beside those
    program: str | None = None  # which that finding must name
    is_mended: bool = False  # it did not complete, and with its options it must
    suspended_seconds: int = 0
    neighbor: str | None = None  # what a service of root's has `load` do on the job's CPUs


def healthy(name, options, script, **more):
    return Job(name, options, script, is_healthy=True, **more)


JOBS = (
    # With no slurmdbd, an array's size is known only if its last task starts within MinJobAge.
    Job(
        "wasteful-array",
        "-a 1-3 -c1 --mem=1500M",
        "load hold $((400 - 100 * SLURM_ARRAY_TASK_ID)) burn 1 65",
        wastes=("memory",),
    ),
    # Those that do not complete take longest.
    Job(
        "hangs",
        "-c2 -t 3",
        "load burn 2 20 sleep 9999",
        "TIMEOUT",
        cause="stopped_working",
        program="load",
    ),
    Job(
        "too-little-time",
        "-c2 -t 2",
        "load burn 2 160",
        "TIMEOUT",
        finds=("time_limit_reached",),
        is_mended=True,
    ),
    Job(
        "leaks",
        "-c2 --mem=400M",
        "sleep 999 & sleep 999 & load leak 5",
        "OUT_OF_MEMORY",
        finds=("out_of_memory",),
        cause="memory_growing",
        program="load",
    ),
    Job(
        "too-little-memory",
        "-c2 --mem-per-cpu=100M",
        "load burn 2 65 hold 300",
        "OUT_OF_MEMORY",
        finds=("out_of_memory",),
        is_mended=True,
    ),
    Job("fails-early", "-c2 --mem=1G", "load burn 1 65; false && load hold 400", "FAILED"),
    Job(
        "fails-with-a-trap",
        "-c4 --mem=1G",
        "trap 'node-agent report' EXIT; load burn 1 65; exit 3",
        "FAILED",
    ),
    # Plainly wasteful.
    Job(
        "serial",
        "-c8 -t 8:00:00",
        "load hold 100 burn 1 85",
        wastes=("cpus", "time"),
        cause="serial_program",
        program="load",
    ),
    Job("serial-per-cpu", "-c4 --mem-per-cpu=150M", "load hold 400 burn 1 65", wastes=("cpus",)),
    Job("serial-ranks", "-n2 -c4 --mem=200M", "srun load burn 1 65", wastes=("cpus",)),
    Job("tasks-without-srun", "-n8 --mem=200M", "load burn 1 65", wastes=("cpus",)),
    Job("lingers-after-its-work", "-n4 --mem=200M", "load burn 1 55; sleep 15", wastes=("cpus",)),
    Job("too-much-memory", "-c2 --mem=2G", "load hold 200 burn 2 65", wastes=("memory",)),
    Job(
        "too-much-per-cpu",
        "-c2 --mem-per-cpu=1G",
        "srun load hold 200 burn 2 65",
        wastes=("memory",),
    ),
    Job(
        "shared-memory",
        "-c1 --mem=1G",
        "f=/dev/shm/$SLURM_JOB_ID; head -c 250M /dev/zero >$f; load burn 1 65; rm $f",
        wastes=("memory",),
    ),
    Job(
        "one-rank-works",
        "-n4 --mem-per-cpu=500M",
        "srun -n4 sh -c '[ $SLURM_PROCID = 0 ] && exec load hold 240 burn 1 65; sleep 65'",
        wastes=("memory",),
        cause="idle_ranks",
        program="load",
    ),
    # In blocks of 4 KiB, emulation makes writing so slow that it can pass for rereading.
    Job(
        "writes-a-file-once",
        "-c1 --mem=1G",
        "f=/var/tmp/$SLURM_JOB_ID; dd if=/dev/zero of=$f bs=1M count=500; load burn 1 80; rm $f",
        wastes=("memory",),
    ),
    Job("short-srun-first", "-c2 --mem=2G", "srun hostname; load hold 200 burn 2 65"),
    Job(
        "one-program-after-another",
        "-c8",
        "for i in 1 2 3 4 5; do load burn 1 14; done",
        wastes=("cpus",),
    ),
    # These look wasteful, and are not, or not by as much.
    Job(
        "uneven-array",
        "-a 1-4 -c1 --mem=600M",
        "load hold $((430 - 100 * SLURM_ARRAY_TASK_ID)) burn 1 65",
    ),
    Job("maps-a-file", "-c1 --mem=600M", f"load scan {FILES}/mapped-cold 60"),
    # Its next run reads the file from disk once, with any advice or none. This one is long enough
    # for that not to count as the advice's cost.
    Job("maps-a-cached-file", "-c1 --mem=1G", f"load scan {FILES}/mapped-warm 100"),
    Job("rereads-a-file", "-c1 --mem=1G", f"load reread {FILES}/read-cold 30 burn 1 20"),
    Job("rereads-a-cached-file", "-c1 --mem=1G", f"load reread {FILES}/read-warm 30 burn 1 20"),
    Job("rereads-and-writes", "-c1 --mem=1G", f"load sift {FILES}/read-warm 30 8 burn 1 10"),
    Job("locks-a-file", "-c1 --mem=1G --propagate=NONE", f"load lock {FILES}/locked burn 1 65"),
    Job("spikes", "-c1 --mem=1500M", "load burn 1 35 spike 500 burn 1 30"),
    Job("bursts", "-c8", "load bursts 30 8 0.2 2"),
    Job("srun-has-its-memory", "-c2 --mem=1G", "srun --mem=1G load hold 50 burn 2 65"),
    Job("srun-has-its-cpus", "-c4", "srun -c4 load burn 1 65"),
    Job(
        "threads-follow-cpus",
        "-n2 -c4",
        "load burn $SLURM_CPUS_PER_TASK $((260 / SLURM_CPUS_PER_TASK))",
    ),
    Job("pinned", "-c4", "load pin burn 4 20", cause="bad_binding", program="load"),
    Job("too-many-threads", "-c2", "load burn 32 5", cause="too_many_threads", program="load"),
    healthy("two-threads", "-c2 --mem=300M -t 10", "load hold 200 burn 2 65"),
    healthy("four-threads", "-c4 --mem-per-cpu=150M", "load hold 450 burn 4 65"),
    healthy("two-ranks", "-n2 -c2", "srun load hold 100 burn 2 65"),
    healthy("whole-cores", "-c2 --hint=nomultithread", "load burn 2 65"),
    healthy("default-memory", "-c1", "load burn 1 65"),
    # Slurm gives a suspended job's CPUs to others, so it starts after all of them.
    healthy("suspended", "-c2", "load burn 2 65", suspended_seconds=70),
)
