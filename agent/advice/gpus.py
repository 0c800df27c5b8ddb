"""The rules on a job's GPUs."""

from collections.abc import Sequence
from typing import NamedTuple

from agent.advice import evidence
from agent.advice.idleness import IdleTime
from agent.advice.rule import Mebibytes, Percent, Rule, Thresholds, Wording
from agent.advice.submission import Submission, may_ask_for
from agent.advice.waits import BUSY_PERCENT
from agent.formats.units import MIB
from agent.formats.words import counted, duration, gpus_named, percent, size
from agent.formats.xids import is_hardware, meaning
from agent.records import GpuUse, JobEnded, Run
from agent.runs.efficiency import active_seconds, busy_percent
from agent.runs.gpu_totals import IDLE_PERCENT
from agent.runs.programs import in_words

# A GPU counts as never used only if it was watched for all but this much of the job's life.
MAX_UNSEEN_SECONDS = 15.0
MAX_UNSEEN_SHARE = 0.02
SMALL_SHARE = 0.25  # of a GPU's memory; a job that needs more would not fit a much smaller one


def _named(uses: Sequence[GpuUse]) -> str:
    return gpus_named([(use.address, use.instance) for use in uses])


class FewerGpus(NamedTuple):
    gpus: int  # on the node that used the most, as are the others
    advised_gpus: int
    unused: str
    host: str | None


def _find_fewer(submission: Submission, _: Thresholds) -> FewerGpus | None:
    runs = submission.runs
    if not all(run.job.gpus and run.job.gpu_use for run in runs):
        return None
    hungriest = max(runs, key=lambda run: _used(run.job))
    needed, unused = _used(hungriest.job), _never_used(hungriest.job)
    if not unused or needed >= min(run.job.gpus or 0 for run in runs):
        return None
    return FewerGpus(needed + len(unused), needed, _named(unused), hungriest.host)


def _never_used(job: JobEnded) -> list[GpuUse]:
    wall = job.wall_seconds or float("inf")
    least = wall - max(MAX_UNSEEN_SECONDS, MAX_UNSEEN_SHARE * wall)
    unopened = (use for use in job.gpu_use or () if use.opened is False)
    return [use for use in unopened if use.totals.seen_seconds >= least]


def _used(job: JobEnded) -> int:
    return len(job.gpu_use or ()) - len(_never_used(job))


def _say_fewer(submission: Submission, fewer: FewerGpus) -> Wording:
    details, count = submission.asked.details, fewer.advised_gpus
    has_nodes = submission.has_several_nodes
    option = details.gpu_option or ""
    # Fewer GPUs would take with them the CPUs and the memory that go by the GPU.
    goes_by_gpu = bool(details.cpus_per_gpu or details.mem_per_gpu_bytes)
    is_tied = goes_by_gpu or may_ask_for(submission, "--gpus")
    options = (f"{option}{count}",) if option and count and not (has_nodes or is_tied) else ()
    wanted = (
        " ".join(options)
        or (counted(count, "GPU") if count else "no GPU") + " on each node" * has_nodes
    )
    were = "was" if fewer.gpus - count == 1 else "were"
    why = f"{fewer.unused}{f' on {fewer.host}' * has_nodes} {were} never used"
    keep = " Its CPUs or memory go by the GPU, so keep their totals." * goes_by_gpu
    return Wording(f"Ask for {wanted}: {why}.{keep}", options)


class _Load(NamedTuple):
    """Of a GPU that the job opened, over the time that the job was not suspended."""

    use: GpuUse
    busy_percent: float
    sm_percent: float | None


def _loads(job: JobEnded) -> list[_Load]:
    loads = []
    for use in job.gpu_use or ():
        awake = use.totals.seen_seconds - (job.suspended_seconds or 0)
        if use.opened and use.busy_percent is not None and awake >= evidence.MIN_SECONDS:
            scale = use.totals.seen_seconds / awake
            busy, sm = use.busy_percent * scale, use.sm_percent and round(use.sm_percent * scale, 1)
            loads.append(_Load(use, round(min(100.0, busy), 1), sm))
    return loads


def _busiest(submission: Submission, job: JobEnded) -> _Load | None:
    """None if a long rest at its end is what made its mean low."""
    working = (load for load in _loads(job) if load.busy_percent >= IDLE_PERCENT)
    load, idle = (
        max(working, key=lambda e: e.busy_percent, default=None),
        submission.found.get("gpu_idle"),
    )
    return None if load and idle and idle.has_worked and load.use.idle_seconds else load


class IdleGpus(NamedTuple):
    gpus_idle: int
    gpus: str
    idle_seconds: float  # the least of them
    has_worked: bool  # before that
    program: str | None


def _find_idle(_: Submission, run: Run, limits: IdleTime) -> IdleGpus | None:
    job, suspended = run.job, run.job.suspended_seconds or 0
    seen = (load for load in _loads(job) if load.use.idle is not None)
    idle = [load.use for load in seen if load.busy_percent < IDLE_PERCENT]
    if not idle and not (run.running and job.suspended):
        idle = [use for use in job.gpu_use or () if _is_long_idle(use, run, limits)]
    if not idle:
        return None
    has_worked = all((use.busy_percent or 0) >= IDLE_PERCENT for use in idle)
    times = ((use.idle_seconds or 0) if has_worked else use.totals.seen_seconds for use in idle)
    seconds = round(min(times) - suspended, 1)
    return IdleGpus(len(idle), _named(idle), seconds, has_worked, job.program)


def _is_long_idle(use: GpuUse, run: Run, limits: IdleTime) -> bool:
    """One that was never opened is left to `fewer_gpus`, where that rule can judge."""
    seconds = (use.idle_seconds or 0) - (run.job.suspended_seconds or 0)
    if use.opened:
        return use.given is not False and limits.is_long(seconds, active_seconds(run.job) or 0)
    is_unfinished = run.running or evidence.has_failed(run)
    return is_unfinished and use.opened is False and seconds >= limits.long_idle


def _say_idle(submission: Submission, idle: IdleGpus) -> Wording:
    held = f"{idle.gpus} {'was' if idle.gpus_idle == 1 else 'were'} held but idle"
    program = in_words(idle.program) if idle.program else "the program"
    if idle.has_worked:
        more = " or more" * any(job.suspended_seconds for job in submission.jobs)
        return Wording(
            f"{held} for the last {duration(idle.idle_seconds)}{more}: see whether {program} "
            "hangs, or move its last stage to a job with no GPU."
        )
    return Wording(
        f"{held} for {duration(idle.idle_seconds)}: check that {program} computes on every GPU "
        "that it has."
    )


class StarvedLimit(Thresholds, frozen=True):
    max_busy_percent: Percent = 30.0


class SmallWork(Thresholds, frozen=True):
    max_busy_percent: Percent = 15.0
    max_memory: Mebibytes = 10 * 1024
    max_sm_percent: Percent = 25.0  # of the time that it was busy


class BusiestGpu(NamedTuple):
    gpu: str
    gpu_busy_percent: float
    gpu_sm_percent: float | None
    cpus_busy_percent: float | None
    gpu_mem_peak_bytes: int | None
    gpu_mem_total_bytes: int | None
    fits_smaller_gpu: bool = False


def _figures(load: _Load, job: JobEnded) -> BusiestGpu:
    use, busy, sm = load
    memory = use.mem_peak_bytes, use.mem_total_bytes
    return BusiestGpu(_named([use]), busy, sm, busy_percent(job), *memory)


def _find_starved(submission: Submission, run: Run, limits: StarvedLimit) -> BusiestGpu | None:
    load = _busiest(submission, run.job)
    if load and load.busy_percent < limits.max_busy_percent and not load.use.shared:
        return _figures(load, run.job)
    return None


def _say_starved(_: Submission, gpu: BusiestGpu) -> Wording:
    cause = "it may be waiting for its input, or for work on the CPUs"
    if (gpu.cpus_busy_percent or 0) >= BUSY_PERCENT:
        cause = "the job's CPUs were all busy, so more CPUs may feed it better"
    return Wording(
        f"{gpu.gpu}, its busiest, was only {percent(gpu.gpu_busy_percent)} busy: {cause}."
    )


def _find_too_large(submission: Submission, run: Run, limits: SmallWork) -> BusiestGpu | None:
    load = _busiest(submission, run.job)
    if load and load.busy_percent < limits.max_busy_percent and _needs_little(run.job, limits):
        return _figures(load, run.job)._replace(fits_smaller_gpu=True)
    if not load or load.sm_percent is None or "gpu_starved" in submission.found:
        return None
    is_low = 100 * load.sm_percent < limits.max_sm_percent * load.busy_percent
    return _figures(load, run.job) if is_low else None


def _needs_little(job: JobEnded, limits: SmallWork) -> bool:
    """Of every GPU's memory. If its CPUs were all busy, they are what held the GPUs back."""
    return (busy_percent(job) or 0) < BUSY_PERCENT and all(
        use.mem_peak_bytes is not None
        and use.mem_peak_bytes <= limits.max_memory * MIB
        and use.mem_peak_bytes <= SMALL_SHARE * (use.mem_total_bytes or 0)
        and use.mem_total_bytes
        and not use.shared
        for use in job.gpu_use or ()
    )


def _say_too_large(_: Submission, gpu: BusiestGpu) -> Wording:
    if gpu.fits_smaller_gpu:
        return Wording(
            f"{gpu.gpu} was only {percent(gpu.gpu_busy_percent)} busy, with at most "
            f"{size(gpu.gpu_mem_peak_bytes)} of its {size(gpu.gpu_mem_total_bytes)} in use: unless "
            "it was waiting for its input, a smaller GPU or a MIG slice would do."
        )
    return Wording(
        f"{gpu.gpu} was {percent(gpu.gpu_busy_percent)} busy, but with only "
        f"{percent(gpu.gpu_sm_percent)} of its SMs active: larger batches would use it better, "
        "or a part of a GPU may do."
    )


class GpuFault(NamedTuple):
    gpu: str
    xid: int
    hardware: bool


def _find_error(_: Submission, run: Run, __: Thresholds) -> GpuFault | None:
    uses = run.job.gpu_use or ()
    faults = (GpuFault(_named([use]), xid, is_hardware(xid)) for use in uses for xid in use.xids)
    return max(faults, key=lambda fault: fault.hardware, default=None)


def _say_error(_: Submission, fault: GpuFault) -> Wording:
    whose = " That is the GPU's fault: tell an administrator." * fault.hardware
    return Wording(f"{fault.gpu} reported {meaning(fault.xid)}.{whose}")


FEWER_GPUS = Rule(
    id="fewer_gpus",
    severity="warning",
    needs=evidence.FOR_LESS_OF_A_NODE,
    find=_find_fewer,
    say=_say_fewer,
    asks_for_less=True,
)
GPU_IDLE = Rule(
    id="gpu_idle",
    severity="warning",
    thresholds=IdleTime,
    find=_find_idle,
    say=_say_idle,
    judges="run",
)
GPU_STARVED = Rule(
    id="gpu_starved",
    severity="warning",
    thresholds=StarvedLimit,
    find=_find_starved,
    say=_say_starved,
    judges="run",
)
GPU_TOO_LARGE = Rule(
    id="gpu_too_large",
    severity="info",
    thresholds=SmallWork,
    find=_find_too_large,
    say=_say_too_large,
    judges="run",
    replaces=("gpu_starved",),
)
GPU_ERROR = Rule(id="gpu_error", severity="error", find=_find_error, say=_say_error, judges="run")
