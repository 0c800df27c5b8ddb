"""Says why jobs may be missing from a history or from the hub."""

from collections.abc import Iterable

from agent.formats.words import counted, date_and_time, zoned_time
from agent.records import Gap, UploadStatus
from agent.runs.periods import Period

MAX_NAMED = 5

_LOSSES = ("size", "outage", "down", "unsent", "rejected")
_CAUSES = {
    "new": "the history began only at {until}",
    "age": "the history no longer has the jobs that ended up to {until}; see history.keep",
    "size": "the history was full, and dropped jobs that ended up to {until}; see history.max_size",
    "replaced": "the history was begun anew at {until}",
    "outage": "the history could not be written from about {since} to {until}",
    "down": "no agent ran from about {since} to {until}",
    "unsent": "jobs that ran up to {until} were removed or damaged before the hub had them",
    "rejected": "the hub could not read a job that ran from {since} to {until}",
    "silent": "the hub has not heard from it since {since}",
    "unheard": "it has had jobs since {since}, and has sent the hub nothing of them",
    "earlier": "when it joined the hub, it no longer had the jobs that ended up to {until}",
    "new_hub": "the hub's records begin only at {until}",
    "details": "the hub has only the sums of the jobs that ended before {until}; see keep_details",
    "sums": "the hub no longer has the jobs that ended before {until}; see keep_sums",
}


def describe_gap(gap: Gap) -> str:
    """A cause that only a newer release knows is given by its name."""
    times = {"since": zoned_time(gap.since or 0), "until": zoned_time(gap.until)}
    known = _CAUSES.get(gap.cause, "{cause}, up to {until}").format(cause=gap.cause, **times)
    return ": ".join(filter(None, (gap.host, known, gap.detail)))


def describe_gaps(gaps: Iterable[Gap], period: Period) -> tuple[list[str], list[str]]:
    """When the records began, if that is within the period; and why jobs may be missing from it.

    With no period, what is only too old to be kept is not missing.
    """
    beginnings, missing = [], []
    for gap in gaps:
        if gap.until < period.since or (gap.since or 0) >= period.until:
            continue
        if gap.cause in ("new", "new_hub"):
            beginnings += [describe_gap(gap)] * bool(period.edges)
        elif period.edges or gap.cause in _LOSSES or (gap.host and gap.since):
            missing.append(describe_gap(gap))
    if len(missing) > MAX_NAMED:
        missing[MAX_NAMED:] = [f"it has at least {counted(len(missing) - MAX_NAMED, 'more gap')}"]
    return beginnings, missing


def describe_upload(upload: UploadStatus) -> str:
    sent = (
        f"last sent to at {date_and_time(upload.sent_time)}" if upload.sent_time else "not reached"
    )
    return sent + (f", with {counted(upload.unsent, 'end')} waiting" if upload.unsent else "")
