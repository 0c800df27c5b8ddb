"""The sentences on a job's own I/O, and on that of its nodes, which is never taken for its own."""

from collections import defaultdict
from collections.abc import Sequence

from agent.formats.units import MIB
from agent.formats.words import duration, file_system, rate, size
from agent.records import FileSystemLoad, JobEnded
from agent.runs.figures import total
from agent.runs.storage import had_node_alone, load_in_words, work_seconds

MIN_BYTES = 10 * MIB  # less is not mentioned, nor is a lower rate
MIN_BYTES_A_SECOND = MIB
MIN_WORK_SHARE = 0.01  # of the job's time
MAX_FILE_SYSTEMS = 2


def own_io(jobs: Sequence[JobEnded]) -> str | None:
    read = total(job.io_read_bytes for job in jobs)
    written = total(job.io_write_bytes for job in jobs)
    if read is None or written is None or read + written < MIN_BYTES:
        return None
    return f"it read {size(read)} from local disks, and wrote {size(written)}"


def nodes_io(jobs: Sequence[JobEnded]) -> str | None:
    every = [job.node_io for job in jobs if job.node_io and job.node_io.seconds]
    of_name = defaultdict(list)
    for io in every:
        for load in io.file_systems:
            if work_seconds(load) >= MIN_WORK_SHARE * io.seconds:
                of_name[load.kind, load.name].append(load)
    loads = sorted(map(_on_all_nodes, of_name.values()), key=work_seconds, reverse=True)
    parts = [
        f"{file_system(load.name, load.kind)}, {load_in_words(load)}, for {duration(load.seconds)}"
        for load in loads[:MAX_FILE_SYSTEMS]
    ]
    network = sum((io.network_bytes or 0) / (io.network_seconds or 1) for io in every)
    if every and network >= MIN_BYTES_A_SECOND * len(every):
        parts.append(f"networks, {rate(network)} on average")
    whose = f"I/O of the whole node{'s' * (len(jobs) > 1)}"
    others = ", with other jobs'" * (not all(map(had_node_alone, jobs)))
    return f"{whose}{others}: {'; '.join(parts)}" if parts else None


def _on_all_nodes(loads: list[FileSystemLoad]) -> FileSystemLoad:
    """The nodes are taken to have been busy at the same time."""
    return FileSystemLoad(
        name=loads[0].name,
        kind=loads[0].kind,
        seconds=max(each.seconds for each in loads),
        bytes=total(each.bytes for each in loads),
        operations=total(each.operations for each in loads),
        operation_seconds=total(each.operation_seconds for each in loads),
    )
