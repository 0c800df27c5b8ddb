"""The sentences at the top of a report: what a job was given, what it used, and how it ended."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec import to_builtins

from agent.advice.submission import told
from agent.advice.waits import WAIT_WORDS, wait_percent
from agent.formats import hostlist
from agent.formats.words import (
    amount,
    counted,
    duration,
    energy,
    idle_gpus,
    number,
    percent,
    size,
)
from agent.records import JobEnded, Run
from agent.runs import efficiency
from agent.runs.efficiency import mean_cpus, wall_seconds
from agent.runs.figures import (
    cpus_busy_of,
    held_at_once,
    is_another_job,
    total,
)
from agent.summaries.energy import energy_of
from agent.summaries.io import nodes_io, own_io

_MAX_EARLIER_RUNS = 3
_MAX_IDLE_GPUS = 3
_MIN_GPU_COVERAGE = 0.9  # if the GPUs were read for less of a job's time, the report says so
_FRESH_SECONDS = 60
_STALE_SECONDS = 900
_MIN_WAIT_PERCENT = 5  # a shorter wait is not mentioned
_ENDINGS = {
    "COMPLETED": "It completed",
    "FAILED": "It failed",
    "CANCELLED": "It was cancelled",
    "TIMEOUT": "It reached its time limit",
    "OUT_OF_MEMORY": "It ran out of memory",
    "REQUEUED": "It was requeued",
    "PREEMPTED": "It was preempted",
    "NODE_FAIL": "One of its nodes failed",
}


Clock = Callable[[float | None], str]  # writes a time


class Fact(NamedTuple):
    label: str
    text: str
    used_percent: float | None = None  # of what the job was given


def title(runs: Sequence[Run]) -> str:
    known = partial(told, runs)
    owner = known("user") or (known("uid") and f"uid {known('uid')}")
    seen = {run.host for run in runs if run.host}
    hosts, nodes = hostlist.fold(hostlist.in_order(seen)), known("nodes") or 0
    words = (
        f"Job {known('array_id') or known('het_id') or known('job')}",
        known("name") and f"({known('name')})",
        known("pod") and f"(pod {known('pod')})",
        owner and f"of {owner}",
        hosts and f"on {hosts}" + f" ({len(seen)} of its {nodes} nodes)" * (len(seen) < nodes),
    )
    labels = (f", {name} {known(name)}" for name in ("account", "partition") if known(name))
    return " ".join(filter(None, words)) + "".join(labels)


def facts(runs: Sequence[Run], earlier: Sequence[Sequence[Run]], clock: Clock) -> Iterator[Fact]:
    """`runs` are the last attempt's, and `earlier` the attempts before it."""
    jobs = [run.job for run in runs]
    yield Fact("Time", _life(runs, clock), time_used_percent(runs))
    yield Fact("Result", _result(runs, clock))
    yield _cpus(runs)
    yield _memory(jobs)
    if gpus := _gpus(runs):
        yield gpus
    if waits := _waits(jobs):
        yield Fact("Waited", waits)
    yield from energy_and_io(jobs, "node")
    if text := nodes_io(jobs):
        yield Fact("Node", text)
    for attempt in earlier[-_MAX_EARLIER_RUNS:]:
        if is_another_job(attempt, runs):
            yield Fact("Earlier", f"Another job had this id: {title(attempt)}.")
            continue
        used = duration(total(run.job.cpu_seconds for run in attempt))
        life, result = _life(attempt, clock), _result(attempt, clock)
        yield Fact("Earlier", f"{life}, with {used} of CPU time. {result}")
    if len(earlier) > _MAX_EARLIER_RUNS:
        others = counted(len(earlier) - _MAX_EARLIER_RUNS, "other run")
        yield Fact("Earlier", f"{others}; --json has them all")


def energy_and_io(jobs: Sequence[JobEnded], noun: str) -> Iterator[Fact]:
    """`noun` is what each of the records is of."""
    texts = {"Energy": energy_of(jobs, noun), "Disks": own_io(jobs)}
    return (Fact(label, text) for label, text in texts.items() if text)


def limits(runs: Sequence[Run], nodes_missing: str | None, clock: Clock) -> Iterator[Fact]:
    """What the figures lack."""
    if nodes_missing:
        text = f"{nodes_missing} sent nothing of this job, and is in none of its figures."
        yield Fact("Missing", text)
    now = time.time()
    read = min((run.job.read_time or now for run in runs if run.running), default=now)
    if _FRESH_SECONDS < now - read <= _STALE_SECONDS:
        yield Fact("As of", f"{clock(read)}, which is {duration(round(now - read))} ago")


def time_used_percent(runs: Sequence[Run]) -> float | None:
    """That of the longest run. A time limit leaves out any suspension."""
    longest = max(efficiency.active_seconds(run.job) or 0 for run in runs)
    return efficiency.percent(longest or None, told(runs, "time_limit_seconds"))


def _life(runs: Sequence[Run], clock: Clock) -> str:
    job = max((run.job for run in runs), key=lambda job: wall_seconds(job) or 0)
    if (wall := wall_seconds(job)) is None:
        return "unknown: its start was not seen"
    start = clock(job.start_time)
    if any(run.running for run in runs):
        words = f"{duration(wall)} so far, from {start}"
    elif job.end_time is None:
        words = f"at least {duration(wall)}, from {start}; its end was not seen"
    else:
        words = f"{duration(wall)}, from {start} to {clock(job.end_time)}"
    suspended = (
        f", suspended for {duration(job.suspended_seconds)}" if job.suspended_seconds else ""
    )
    limit = told(runs, "time_limit_seconds")
    return words + suspended + (f"; its limit was {duration(limit)}" if limit else "")


def _result(runs: Sequence[Run], clock: Clock) -> str:
    """How the job ended, by the one node that was told its state."""
    job = max((run.job for run in runs), key=lambda job: (bool(job.state), bool(job.exit_code)))
    kills = sum(run.job.oom_kills or 0 for run in runs)
    of_kills = f" The kernel made {counted(kills, 'OOM kill')} in it." if kills else ""
    status = f"signal {job.exit_signal}" if job.exit_signal else f"exit code {job.exit_code}"
    has_status = job.exit_signal or job.exit_code
    if job.state:
        details = f"{job.state}, {status}" if has_status else job.state
        words = f"{_ENDINGS.get(job.state, 'It ended')} ({details})."
    elif any(run.running for run in runs):
        words = "It is suspended." if job.suspended else "It is running."
        last_read, now = max(run.job.read_time or 0 for run in runs), time.time()
        if 0 < last_read < now - _STALE_SECONDS:
            words = f"No end is known. It was last read at {clock(last_read)}."
    elif kills:
        return f"It ran out of memory ({counted(kills, 'OOM kill')})."
    elif has_status:
        words = f"It ended with {status}."
    elif job.exit_code == 0:
        unsure = ", which Slurm also gives after a cancel or a time limit"
        words = f"It ended with {status}{unsure if job.scheduler == 'slurm' else ''}."
    else:
        words = "It has ended; the scheduler did not tell this node how."
    return words + of_kills


def _cpus(runs: Sequence[Run]) -> Fact:
    given, busy = held_at_once(runs, mean_cpus), cpus_busy_of([run.job for run in runs])
    used = total(run.job.cpu_seconds for run in runs)
    words = [f"{number(given)} given" if given else "not known how many it was given"]
    share = 100 * busy / given if busy is not None and given else None
    if busy is not None:
        words.append(f"{amount(busy)} busy on average{f' ({percent(share)})' * bool(given)}")
    if used is not None:
        is_early = any(not run.job.complete for run in runs)
        words.append(f"{duration(used)} of CPU time{' when last read' * is_early}")
    return Fact("CPUs", ", ".join(words), share)


def _memory(jobs: Sequence[JobEnded]) -> Fact:
    """The memory of the node that needed the most, since it is asked for by the node."""
    job = max(jobs, key=lambda job: job.mem_needed_peak_bytes or job.mem_peak_bytes or 0)
    given, needed, peak = job.mem_allocated_bytes, job.mem_needed_peak_bytes, job.mem_peak_bytes
    no_figure = "no limit" if job.mem_source == "unlimited" else "not known how much it was given"
    words = [f"{size(given)} given" if given else no_figure]
    share = 100 * needed / given if needed and given else None
    if needed:
        words.append(f"{size(needed)} needed{f' ({percent(share)})' * bool(given)}")
    if peak:
        words.append(
            f"{'sampled ' * bool(job.mem_peak_sampled)}peak {size(peak)} with cached files"
        )
    others = {"in swap": job.mem_swap_peak_bytes, "in huge pages": job.mem_huge_peak_bytes}
    words += (f"{size(figure)} {place}" for place, figure in others.items() if figure)
    if job.end_time is None and job.state:  # it may have taken much more before its end
        words[-1] += " when last read"
    text = ", ".join(words) + ", on the node that needed most" * (len(jobs) > 1)
    return Fact("Memory", text, share)


def _gpus(runs: Sequence[Run]) -> Fact | None:
    jobs = [run.job for run in runs]
    uses = [use for job in jobs for use in job.gpu_use or ()]
    given = held_at_once(runs, lambda job: job.gpus)
    if not uses:
        return Fact("GPUs", f"{given:.0f} given") if given else None
    words = [f"{given:.0f} given" if given else f"{len(uses)} used"]
    if (busy := total(use.busy_percent for use in uses)) is not None:
        words.append(f"{percent(busy / len(uses))} busy on average")
    if (sm := total(use.sm_percent for use in uses)) is not None:
        words.append(f"{percent(sm / len(uses))} of SMs active")
    if peak := max(use.mem_peak_bytes or 0 for use in uses):
        words.append(f"sampled peak {size(peak)}{' on one' * (len(uses) > 1)}")
    if joules := total(job.gpu_energy_joules for job in jobs):
        words.append(energy(joules))
    seen, wall = total(job.gpu_seen_seconds for job in jobs), total(map(wall_seconds, jobs))
    if busy is not None and seen is not None and wall and seen < _MIN_GPU_COVERAGE * wall:
        words.append(f"read for only {percent(100 * seen / wall)} of its time")
    idle = [
        f"{sentence}{f' on {run.host}' * (len(runs) > 1)}"
        for run in runs
        for sentence in idle_gpus(to_builtins(run.job.gpu_use or ()), has_ended=True)
    ]
    if len(idle) > _MAX_IDLE_GPUS:
        idle[_MAX_IDLE_GPUS:] = ["--json has the other idle ones"]
    return Fact("GPUs", "; ".join([", ".join(words), *idle]), busy and busy / len(uses))


def _waits(jobs: Sequence[JobEnded]) -> str:
    worst = {
        words: max(wait_percent(job, what) or 0 for job in jobs)
        for what, words in WAIT_WORDS.items()
    }
    waits = [
        f"{percent(share)} {what}" for what, share in worst.items() if share >= _MIN_WAIT_PERCENT
    ]
    return f"of its time, {', '.join(waits)}" if waits else ""
