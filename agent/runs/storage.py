"""What a job's record tells of the shared file systems of its node."""

from agent.formats.words import amount, duration, rate
from agent.records import FileSystemLoad, JobRecord

MIN_ALONE_SHARE = 0.95

# Lustre does not time its calls for anyone but root. These are usual speeds for one thread.
_OPERATIONS_A_SECOND = 2000
_BYTES_A_SECOND = 500e6


def work_seconds(load: FileSystemLoad) -> float:
    """The time that its calls took, or on Lustre would usually take. It is never shown."""
    if load.operation_seconds is not None:
        return load.operation_seconds
    return (load.operations or 0) / _OPERATIONS_A_SECOND + (load.bytes or 0) / _BYTES_A_SECOND


def had_node_alone(job: JobRecord) -> bool:
    io = job.node_io
    return io is not None and io.alone_seconds >= MIN_ALONE_SHARE * io.seconds > 0


def load_in_words(load: FileSystemLoad) -> str:
    """``3,200 calls a second of 18 ms each and 40M/s``, over the time in which it was busy."""
    parts, seconds = [], load.seconds or 1
    if calls := load.operations:
        often = f"{calls / seconds:,.0f}" if calls >= 10 * seconds else amount(calls / seconds)
        took = load.operation_seconds
        each = "" if took is None else f" of {_short_time(took / calls)} each"
        parts.append(f"{often} calls a second{each}")
    if load.bytes:
        parts.append(rate(load.bytes / seconds))
    return " and ".join(parts)


def _short_time(seconds: float) -> str:
    return f"{amount(1000 * seconds)} ms" if seconds < 1 else duration(seconds)
