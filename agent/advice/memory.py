"""The rules on a job's memory: too much of it, and too little."""

from typing import NamedTuple

from agent.advice import evidence
from agent.advice.memory_growth import is_growing
from agent.advice.memory_need import (
    FULL_SHARE,
    MemoryMargins,
    a_known_need,
    enough_memory,
    largest_process,
)
from agent.advice.options import (
    MAX_NODE_PERCENT,
    memory_option,
    memory_per_unit,
    rounded_up,
    written,
)
from agent.advice.rule import Rule, Wording
from agent.advice.submission import Submission
from agent.formats.units import MIB
from agent.formats.words import counted, size
from agent.records import JobEnded, OomVictim, Run
from agent.runs.programs import in_words, last_running

LOW_NODE_PERCENT = 25  # of its memory available

_BASES = {
    "peak": "it used at most {measured} of the {had} that it had",
    "samples": "beside cached files, it needed at most {measured} of its {had}",
    "step": "its steps asked for {measured} of its {had} by srun's own --mem",
    "nodes": "its nodes needed {measured} in all, and most of that may be on one next time",
    "java": "its java process had {measured}, and Java takes a quarter of the limit for its heap",
    "process": "its largest process had {measured}, and may be alone on a node next time",
}


class LessMemory(NamedTuple):
    mem_allocated_bytes: int  # on one node, as are the others
    measured_bytes: int
    basis: str
    advised_mem_bytes: int
    cpus_share: float  # what advice to ask for fewer CPUs leaves, if memory goes by the CPU
    needs_one_node: bool


def _find_less(submission: Submission, limits: MemoryMargins) -> LessMemory | None:
    asked = submission.asked
    if asked.details.mem_is_default or not (need := enough_memory(submission)):
        return None
    if asked.details.mem_per_gpu_bytes and "fewer_gpus" in submission.found:
        return None  # less for each of fewer GPUs would be too little
    fewer_cpus = submission.found.get("fewer_cpus")
    cpus_share = fewer_cpus.cpus_share if fewer_cpus and asked.mem_per_cpu_bytes else 1.0
    would_have, advised = need.had * cpus_share, rounded_up(need.enough)
    min_saving = max(limits.min_saving * MIB, limits.min_saving_percent / 100 * would_have)
    if would_have - advised < min_saving:
        return None
    one_node = needs_one_node(submission, advised / need.had)
    return LessMemory(need.had, need.measured, need.basis, advised, cpus_share, one_node)


def needs_one_node(submission: Submission, memory_share: float) -> bool:
    """Whether its tasks, which now shared a node's memory, could not do with a part of it each."""
    details = submission.asked.details
    if submission.has_several_nodes or details.tasks_per_node or (details.tasks or 1) == 1:
        return False
    alone = filter(None, (largest_process(run, submission) for run in submission.runs))
    is_cramped = any(each.enough > memory_share * each.had for each in alone)
    return is_cramped and memory_per_unit(submission.asked) is not None


def _say_less(submission: Submission, less: LessMemory) -> Wording:
    had, wanted = less.mem_allocated_bytes, less.advised_mem_bytes / less.cpus_share
    options = memory_option(submission.asked, wanted, had) + ("--nodes=1",) * less.needs_one_node
    where = " on each node" * (submission.has_several_nodes and not options)
    why = _BASES[less.basis].format(measured=size(less.measured_bytes), had=size(had))
    amount = " ".join(options) or f"{written(rounded_up(wanted))} of memory"
    is_held_back = submission.found.keys() & {"serial_program", "too_few_threads", "idle_ranks"}
    ask = "If it is not to run more ranks or threads, ask" if is_held_back else "Ask"
    return Wording(f"{ask} for {amount}{where}: {why}.", options)


class OutOfMemory(NamedTuple):
    oom_kills: int | None
    mem_allocated_bytes: int | None
    mem_peak_bytes: int | None
    unused_bytes: int  # of the job's limit
    step: str | None = None  # if the limit that it met was this step's own
    step_mem_bytes: int | None = None
    advised_mem_bytes: int | None = None
    needs_larger_node: bool = False
    victims: tuple[OomVictim, ...] = ()
    running_program: str | None = None  # at the last reading
    is_growing: bool = False
    by_the_node: bool = False
    perhaps_by_the_node: bool = False


def was_killed_by_the_node(run: Run) -> bool:
    """Whether it had OOM kills below its own and its steps' limits, on a full node."""
    return bool(_unused_bytes(run.job)) and _was_crowded_out(run)


def _was_crowded_out(run: Run) -> bool:
    """Whether it was killed on a node that others filled, and not by a step's own limit.

    The last of a node's memory can go between two ticks, so it is enough that most of it had.
    """
    job, killed = run.job, [step for step in run.steps if step.oom_kills]
    if not (job.oom_kills and job.mem_allocated_bytes):
        return False
    available = job.node_conditions.mem_available_min_percent if job.node_conditions else None
    own = (job.mem_scaling or 100) * (job.mem_peak_bytes or 0) / job.mem_allocated_bytes
    if available is None or available > LOW_NODE_PERCENT or own > 100 - LOW_NODE_PERCENT:
        return False
    has_no_own_limit = all((s.mem_allocated_bytes or 0) >= job.mem_allocated_bytes for s in killed)
    return has_no_own_limit and sum(step.oom_kills or 0 for step in killed) >= job.oom_kills


def _find_out_of_memory(submission: Submission, run: Run, _: object) -> OutOfMemory | None:
    """Whose limit it met: a step's own, the job's, or one that the agent cannot see."""
    job, limit = run.job, run.job.mem_allocated_bytes
    kills = job.oom_kills or sum(step.oom_kills or 0 for step in run.steps) or None
    # The state is the whole job's, so it counts only if no node has seen the kill.
    if not kills and (job.state != "OUT_OF_MEMORY" or submission.has_oom_kills):
        return None
    found = OutOfMemory(kills, limit, job.mem_peak_bytes, _unused_bytes(job))._replace(
        victims=job.oom_victims or (),
        running_program=last_running(job),
        is_growing=is_growing(submission, run),
        by_the_node=was_killed_by_the_node(run),
    )
    options, follows_job = submission.srun_options[0], False
    for step in (step for step in run.steps if step.oom_kills and step.mem_allocated_bytes):
        is_smaller = limit is None or (step.mem_allocated_bytes or 0) < limit
        has_option = not {"--mem", "--mem-per-cpu"}.isdisjoint(options.get(step.step) or ())
        if has_option or (is_smaller and not memory_per_unit(submission.asked)):
            return found._replace(
                oom_kills=step.oom_kills, step=step.step, step_mem_bytes=step.mem_allocated_bytes
            )
        follows_job |= is_smaller
    if not limit or found.is_growing or (found.unused_bytes and not follows_job):
        return found
    # With no exact peak, either a spike or the node may have killed it.
    if (job.mem_peak_bytes or limit) < FULL_SHARE * limit and _was_crowded_out(run):
        return found._replace(perhaps_by_the_node=True)
    is_beyond_node = 2 * (job.mem_scaling or 0) > MAX_NODE_PERCENT
    return found._replace(advised_mem_bytes=rounded_up(2 * limit), needs_larger_node=is_beyond_node)


def _unused_bytes(job: JobEnded) -> int:
    """The limit less the peak; 0 if the peak came close, or may have been missed."""
    peak, limit = job.mem_peak_bytes or 0, job.mem_allocated_bytes or 0
    is_peak_exact = job.complete and job.mem_peak_sampled is False
    return limit - peak if is_peak_exact and peak < FULL_SHARE * limit else 0


def _say_out_of_memory(submission: Submission, found: OutOfMemory) -> Wording:
    text, options, _ = _cure(submission, found)
    return Wording(f"{text}{_victim(found)}", options)


def _victim(found: OutOfMemory) -> str:
    if not found.victims:
        last = found.running_program
        return (
            f" The victim was not seen; {in_words(last)} was running just before." if last else ""
        )
    first, *others = found.victims
    names = dict.fromkeys(in_words(each.name) for each in others if each.name != first.name)
    return (
        f" The kernel {'killed' if first.certain else 'probably killed'} {in_words(first.name)}, "
        f"which had {size(first.mem_bytes)} when last seen{''.join(f', and {n}' for n in names)}."
    )


def _cure(submission: Submission, found: OutOfMemory) -> Wording:
    limit, doubled = found.mem_allocated_bytes, found.advised_mem_bytes
    kills = f" ({counted(found.oom_kills, 'OOM kill')})" if found.oom_kills else ""
    if found.is_growing and not found.by_the_node:
        return Wording(f"It ran out of its {size(found.step_mem_bytes or limit)}{kills}.")
    if own := found.step_mem_bytes:
        text = f"Give step {found.step} more memory, such as {written(rounded_up(2 * own))}"
        if limit and found.unused_bytes < own:
            text += f", and the job {size(own)} more too"
        return Wording(f"{text}: it ran out of its own {size(own)}{kills}.")
    if not limit:
        return Wording(f"Ask for the memory that it needs: it ran out{kills}, with no known limit.")
    if found.perhaps_by_the_node:
        return Wording(
            f"It was killed{kills} while its node was short of memory, and was last seen at "
            f"{size(found.mem_peak_bytes)} of its {size(limit)}. "
            "Run it again before you ask for more."
        )
    if doubled is None:
        killed = f"It was killed at a peak of {size(found.mem_peak_bytes)} of its {size(limit)}"
        if found.by_the_node:
            return Wording(f"{killed}{kills}, so more memory would not help.")
        return Wording(
            f"{killed}{kills}: a step's own limit, or the node itself, may have run out."
        )
    # Slurm refuses a job that no node can hold, and the agent knows only this node.
    options = () if found.needs_larger_node else memory_option(submission.asked, doubled, limit)
    where = ", which may take a larger node" * found.needs_larger_node
    return Wording(
        f"Ask for more memory, such as {' '.join(options) or written(doubled)}{where}: "
        f"it ran out of its {size(limit)}{kills}. How much it needs is not known.",
        options,
    )


LESS_MEMORY = Rule(
    id="less_memory",
    severity="info",
    thresholds=MemoryMargins,
    needs=(*evidence.FOR_LESS_OF_A_NODE, a_known_need),
    find=_find_less,
    say=_say_less,
    asks_for_less=True,
)
OUT_OF_MEMORY = Rule(
    id="out_of_memory",
    severity="error",
    find=_find_out_of_memory,
    say=_say_out_of_memory,
    judges="run",
    replaces=("memory_nearly_full",),
)
