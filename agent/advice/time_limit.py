"""The rules on a job's time limit: far too long, and reached."""

import math
from collections import defaultdict
from typing import NamedTuple

from agent.advice import evidence
from agent.advice.idleness import idle_seconds_at_end
from agent.advice.rule import Percent, Rule, Seconds, Thresholds, Wording
from agent.advice.submission import Submission
from agent.formats.slurm_syntax import format_time
from agent.formats.words import duration
from agent.records import Run
from agent.runs.efficiency import active_seconds

SIGNAL_SHARE = 1 / 24  # of its limit; a job may have asked for a signal so long before its end


class TimeMargins(Thresholds, frozen=True):
    max_used_percent: Percent = 25.0
    margin_percent: Percent = 100.0
    min_margin: Seconds = 900.0
    min_saving: Seconds = 1800.0


class TooLong(NamedTuple):
    time_limit_seconds: int
    longest_seconds: float
    advised_seconds: int


def _find_too_long(submission: Submission, limits: TimeMargins) -> TooLong | None:
    """A shorter limit that would do. A requeued job may next do all its work in one run."""
    seconds: dict[str, float] = defaultdict(float)
    for attempt in submission.attempts:
        seconds[attempt[0].job.job] += evidence.seconds_of(attempt)
    longest, limit = round(max(seconds.values()), 3), submission.asked.time_limit_seconds
    if not limit or 100 * longest >= limits.max_used_percent * limit:
        return None
    enough = longest + max(
        longest * limits.margin_percent / 100, limits.min_margin, SIGNAL_SHARE * limit
    )
    enough = max(enough, submission.asked.details.min_time_seconds or 0)
    step = 900 if enough <= 7200 else 3600
    advised = math.ceil(enough / step) * step
    return TooLong(limit, longest, advised) if limit - advised >= limits.min_saving else None


def _say_too_long(submission: Submission, found: TooLong) -> Wording:
    options = _option(submission, found.advised_seconds)
    wanted = " ".join(options) or f"a time limit of {duration(found.advised_seconds)}"
    ran = "its longest task ran" if len(submission.last_attempts) > 1 else "it ran"
    return Wording(
        f"Ask for {wanted}: {ran} for {duration(found.longest_seconds)} of its "
        f"{duration(found.time_limit_seconds)}, and a shorter job can start sooner.",
        options,
    )


def _option(submission: Submission, seconds: int) -> tuple[str, ...]:
    return (f"--time={format_time(math.ceil(seconds / 60))}",) if submission.is_slurm else ()


class Reached(NamedTuple):
    time_limit_seconds: int | None
    active_seconds: float | None
    idle_seconds: float  # at its end, if that was long enough to matter
    advised_seconds: int | None


def _find_reached(submission: Submission, run: Run, _: object) -> Reached | None:
    """The limit that was reached, for one run only: sacct gives every node the state."""
    timed_out = (each for each in submission.runs if each.job.state == "TIMEOUT")
    if run.job.state != "TIMEOUT" or run is not next(timed_out):
        return None
    limit, active = submission.asked.time_limit_seconds, active_seconds(run.job)
    idle = min(map(idle_seconds_at_end, submission.runs))
    if submission.thresholds["stopped_working"].is_long(idle, active or 0):
        return Reached(limit, active, round(idle), None)
    doubled = limit and min(2 * limit, submission.asked.details.max_time_seconds or 2 * limit)
    return Reached(limit, active, 0, doubled if doubled and doubled > (limit or 0) else None)


def _say_reached(submission: Submission, found: Reached) -> Wording:
    limit, after = found.time_limit_seconds, found.active_seconds
    reached = f"reached its time limit{f' after {duration(after)}' if after else ''}"
    if found.idle_seconds:
        return Wording(
            f"It {reached}, but did no work in the last {duration(found.idle_seconds)}: "
            "find what it was waiting for, since more time may not help."
        )
    if limit and not found.advised_seconds:
        return Wording(
            f"It {reached}, the most that its partition allows: "
            "have it save its work and resume, or use another partition."
        )
    options = _option(submission, found.advised_seconds) if found.advised_seconds else ()
    example = f", such as {options[0]}" if options else ""
    return Wording(f"Ask for more time{example}: it {reached}.", options)


TIME_LIMIT_TOO_LONG = Rule(
    id="time_limit_too_long",
    severity="info",
    thresholds=TimeMargins,
    needs=evidence.FOR_LESS_TIME,
    find=_find_too_long,
    say=_say_too_long,
    asks_for_less=True,
)
TIME_LIMIT_REACHED = Rule(
    id="time_limit_reached",
    severity="error",
    find=_find_reached,
    say=_say_reached,
    judges="run",
)
