"""The records in Prometheus's text format: base units, and no series for what is unknown."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from agent.jobs.snapshot import JobsSnapshot
from agent.monitor import queries
from agent.monitor.snapshot import Snapshot
from agent.records import (
    GpuSample,
    GpuUse,
    Health,
    JobSample,
    Status,
    StepSample,
    UseRecord,
    Viewer,
)

PERCENT = 0.01


class Metric(NamedTuple):
    name: str
    field: str
    help: str
    scale: float = 1


OF_NODE = (
    Metric("cpus_online", "cpus_online", "Hardware threads that are online."),
    Metric("cpus_allocated", "cpus_allocated", "CPUs that jobs hold."),
    Metric("cpus_free", "cpus_free", "CPUs that no job holds."),
    Metric("cpu_used_ratio", "cpu_used_percent", "Use of all CPUs over the last tick.", PERCENT),
    Metric("cpu_outside_jobs_ratio", "cpu_outside_jobs_percent", "Use outside any job.", PERCENT),
    Metric("memory_total_bytes", "mem_total_bytes", "MemTotal."),
    Metric("memory_available_bytes", "mem_available_bytes", "MemAvailable."),
    Metric("memory_allocated_bytes", "mem_allocated_bytes", "Memory that jobs hold."),
    Metric("memory_free_bytes", "mem_free_bytes", "Memory that no job holds."),
    Metric("gpus_allocated", "gpus_allocated", "GPUs that jobs hold."),
    Metric("gpus_free", "gpus_free", "GPUs that no job holds."),
    Metric("jobs", "jobs", "Jobs that are running."),
    Metric("steps", "steps", "Steps that are running."),
    Metric("energy_joules_total", "energy_joules", "Energy that the node's meter has counted."),
    Metric("energy_idle_joules_total", "energy_idle_joules", "The part that went to no job."),
)
OF_METER = (Metric("power_watts", "power_watts", "The node's power over the last tick."),)
OF_IO = (  # each of these has `io_` before its name
    Metric("read_bytes_per_second", "read_bytes_per_second", "Read or received by the whole node."),
    Metric("write_bytes_per_second", "write_bytes_per_second", "Written or sent by it."),
    Metric("operations_per_second", "operations_per_second", "Its calls to a file system."),
    Metric("operation_seconds", "seconds_per_operation", "The mean time of a call to NFS."),
)
OF_TOPOLOGY = (
    Metric("sockets", "sockets", "Sockets with a CPU online."),
    Metric("cores", "cores", "Cores with a CPU online."),
    Metric("numa_nodes", "numa_nodes", "NUMA nodes."),
    Metric("gpus", "gpus", "Physical GPUs."),
)
OF_COUNTS = (
    Metric("jobs_started_total", "jobs_started", "Jobs announced by this run of the agent."),
    Metric("jobs_ended_total", "jobs_ended", "Jobs that have ended."),
    Metric("steps_started_total", "steps_started", "Steps announced by this run of the agent."),
    Metric("steps_ended_total", "steps_ended", "Steps that have ended."),
    Metric("oom_kills_total", "oom_kills", "OOM kills in all steps, ended ones too."),
)
OF_DAEMON = (
    Metric("interval_seconds", "interval_seconds", "Time between samples."),
    Metric("lines_dropped_total", "lines_dropped", "Lines shed because the log's reader lagged."),
)
OF_USE = (  # each of these has `job_` or `step_` before its name
    Metric("cpus", "millicpus", "CPUs that it was given.", 0.001),
    Metric("gpus", "gpus", "GPUs that the job was given."),
    Metric("cpu_scaling_ratio", "cpu_scaling", "Its share of the node's CPUs.", PERCENT),
    Metric("cpu_seconds_total", "cpu_seconds", "CPU time used."),
    Metric("cpu_pressure_ratio", "cpu_pressure_percent", "Time spent waiting for a CPU.", PERCENT),
    Metric("memory_allocated_bytes", "mem_allocated_bytes", "Memory that it was given."),
    Metric("memory_scaling_ratio", "mem_scaling", "Its share of the node's memory.", PERCENT),
    Metric("memory_used_bytes", "mem_used_bytes", "All memory that is charged to it."),
    Metric("memory_anon_bytes", "mem_anon_bytes", "Its heaps and stacks."),
    Metric("memory_shared_bytes", "mem_shared_bytes", "Its shared memory and tmpfs."),
    Metric("memory_cache_bytes", "mem_cache_bytes", "Its cached files."),
    Metric("memory_peak_bytes", "mem_peak_bytes", "The most memory that it has used."),
    Metric(
        "memory_pressure_ratio", "mem_pressure_percent", "Time spent waiting for memory.", PERCENT
    ),
    Metric("oom_kills_total", "oom_kills", "Its processes killed for lack of memory."),
    Metric("gpu_busy_ratio", "gpu_busy_percent", "Use of its GPUs over the last tick.", PERCENT),
    Metric("gpu_sm_ratio", "gpu_sm_percent", "Its GPUs' SM activity over the last tick.", PERCENT),
    Metric("gpu_memory_used_bytes", "gpu_mem_used_bytes", "Its processes' GPU memory."),
    Metric("gpu_memory_peak_bytes", "gpu_mem_peak_bytes", "Its highest GPU memory."),
)
OF_JOB_ALONE = (
    Metric("start_time_seconds", "start_time", "When it began on this node."),
    Metric("suspended", "suspended", "Whether the scheduler has suspended it."),
    Metric("memory_needed_peak_bytes", "mem_needed_peak_bytes", "Its peak of needed memory."),
    Metric("memory_swap_bytes", "mem_swap_bytes", "Its memory in swap."),
    Metric("memory_huge_bytes", "mem_huge_bytes", "Its memory in huge pages."),
    Metric("idle_seconds", "idle_seconds", "For how long it has done no work."),
    Metric("gpus_idle", "gpus_idle", "Its GPUs that it left idle over the last tick."),
    Metric("gpu_seconds_total", "gpu_seconds", "Time that its GPUs were busy for it, summed."),
    Metric("energy_joules_total", "energy_joules", "Its energy, measured or apportioned."),
    Metric("io_read_bytes_total", "io_read_bytes", "What it has read from local disks."),
    Metric("io_write_bytes_total", "io_write_bytes", "What it has written to local disks."),
)
OF_GPU = (  # each of these has `gpu_` before its name
    Metric(
        "busy_ratio", "busy_percent", "Time with a kernel running, over the last tick.", PERCENT
    ),
    Metric("sm_ratio", "sm_percent", "Activity of its SMs over the last tick.", PERCENT),
    Metric("memory_used_bytes", "mem_used_bytes", "Its memory in use."),
    Metric("memory_total_bytes", "mem_total_bytes", "All of its memory."),
    Metric("power_watts", "power_watts", "Its power at the last reading."),
    Metric("allocated", "allocated", "Whether a job was given all or part of it."),
    Metric("throttled", "throttled", "Whether heat or its power supply slows it."),
    Metric("ecc_corrected_total", "ecc_corrected", "Corrected errors since the driver was loaded."),
    Metric(
        "ecc_uncorrected_total",
        "ecc_uncorrected",
        "Uncorrected errors since the driver was loaded.",
    ),
    Metric("healthy", "healthy", "Whether no fault of it is known."),
)
OF_JOBS_GPU = (  # and each of these `job_gpu_`
    Metric("idle", "idle", "Whether the job left this GPU idle over the last tick."),
    Metric("idle_seconds", "idle_seconds", "For how long the job has left this GPU idle."),
    Metric("energy_joules_total", "total_joules", "Its energy while it was the job's alone."),
)

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

_Labels = dict[str, str | None]
_Series = Iterable[tuple[str, float | None]]


class Exposition:
    """Each job and step keeps the labels of its first scrape."""

    def __init__(self) -> None:
        # By key. A job's id and its user's name can be learned late, which would cut its series.
        self._first_labels: dict[str, _Labels] = {}

    def text(self, snapshot: Snapshot, viewer: Viewer) -> str:
        status, workload = queries.status(snapshot, viewer), snapshot.workload
        # Two compute instances of one GPU instance have the same labels; a series may come once.
        of_gpus = {_labels(_of_gpu(gpu)): gpu for gpu in snapshot.gpus.samples if gpu.address}
        of_io = {_labels({"name": io.name, "kind": io.kind}): io for io in status.node.io or ()}
        meter = _labels({"source": status.node.power_source})
        families = [
            *(_family(metric, [("", status.node)]) for metric in OF_NODE),
            *(_family(metric, [(meter, status.node)]) for metric in OF_METER),
            *(_family(metric, of_io.items(), "io_") for metric in OF_IO),
            *(_family(metric, [("", status.topology)]) for metric in OF_TOPOLOGY),
            *(_family(metric, [("", workload.counts)]) for metric in OF_COUNTS),
            *(_family(metric, [("", status.daemon)]) for metric in OF_DAEMON),
            *(_family(metric, of_gpus.items(), "gpu_") for metric in OF_GPU),
            *self._of_use(workload, viewer, snapshot.config.metrics.steps),
            *_of_agent(status, snapshot.health, filtered=not viewer.sees_all),
        ]
        return "".join(families)

    def _of_use(self, workload: JobsSnapshot, viewer: Viewer, has_steps: bool) -> Iterator[str]:
        known = self._first_labels
        labels = {j.job_key: known.get(j.job_key) or _of_job(j) for j in workload.job_samples}
        labels |= {s.step_key: known.get(s.step_key) or _of_step(s) for s in workload.step_samples}
        self._first_labels = labels
        jobs = queries.select(workload.job_samples, viewer)
        steps = queries.select(workload.step_samples if has_steps else (), viewer)
        of_jobs = [(_labels(labels[job.job_key]), job) for job in jobs]
        of_steps = [(_labels(labels[step.step_key]), step) for step in steps]
        of_gpus = {
            _labels(labels[job.job_key] | _of_gpu(use)): use
            for job in jobs
            for use in job.gpu_use or ()
            if use.address
        }
        yield _text("node_agent_job_info", "One for each job.", ((_info(job), 1) for job in jobs))
        yield from (_family(metric, of_jobs, "job_") for metric in (*OF_USE, *OF_JOB_ALONE))
        yield from (_family(metric, of_gpus.items(), "job_gpu_") for metric in OF_JOBS_GPU)
        yield from (_family(metric, of_steps, "step_") for metric in OF_USE)


def _of_agent(status: Status, health: Health | None, *, filtered: bool) -> Iterator[str]:
    def gauge(name: str, help_: str, series: _Series) -> str:
        return _text(f"node_agent_{name}", help_, series)

    gpus = (status.topology.gpu_devices if status.topology else None) or ()
    of_gpus = ({"address": gpu.address, "pci_id": gpu.pci_id, "model": gpu.model} for gpu in gpus)
    failing = ({"source": source} for source in status.failed_sources)
    yield gauge("gpu_info", "One for each GPU.", dict.fromkeys(map(_labels, of_gpus), 1).items())
    yield gauge(
        "source_failing", "One for each failing source.", ((_labels(s), 1) for s in failing)
    )
    yield gauge(
        "healthy", "Whether the node is as expected.", [("", health.healthy if health else None)]
    )
    yield gauge(
        "sample_age_seconds", "Time since the last sample.", [("", status.sample_age_seconds)]
    )
    yield gauge("filtered", "Whether other users' steps are left out.", [("", filtered)])
    yield gauge("build_info", "The agent's version.", [(_labels({"version": status.version}), 1)])
    if daemon := status.daemon:
        yield _text(
            "process_cpu_seconds_total", "CPU time of the agent.", [("", daemon.cpu_seconds)]
        )
        yield _text(
            "process_resident_memory_bytes", "Its resident memory.", [("", daemon.rss_bytes)]
        )


def _named(record: UseRecord) -> _Labels:
    # Prometheus keeps the label `job` for itself.
    return {"scheduler": record.scheduler, "job_id": record.job}


def _of_job(job: JobSample) -> _Labels:
    """The key keeps a requeued job's series apart."""
    return _named(job) | {"user": job.user or job.uid, "job_key": job.job_key}


def _of_step(step: StepSample) -> _Labels:
    own = {"step": step.step, "user": step.user or step.uid, "step_key": step.step_key}
    return _named(step) | own


def _of_gpu(gpu: GpuSample | GpuUse) -> _Labels:
    """The UUID is learned late, so it would cut a series in two. `instance` is Prometheus's own."""
    part = None if gpu.instance is None else str(gpu.instance)
    return {"address": gpu.address, "gpu_instance": part}


def _info(job: JobSample) -> str:
    """These can be learned late, which would cut every series of the job in two."""
    told = {"array_id": job.array_id, "account": job.account, "partition": job.partition}
    told["energy_basis"] = job.energy_basis
    told["pod_name"] = job.pod  # Prometheus gives `pod` to its targets in Kubernetes
    return _labels(_of_job(job) | told)


def _family(metric: Metric, records: Iterable[tuple[str, object]], prefix: str = "") -> str:
    values = ((labels, getattr(record, metric.field, None)) for labels, record in records)
    scaled = ((labels, value and round(value * metric.scale, 9)) for labels, value in values)
    return _text(f"node_agent_{prefix}{metric.name}", metric.help, scaled)


def _text(name: str, help_: str, series: _Series) -> str:
    # Adding 0 makes a bool 0 or 1.
    lines = "".join(
        f"{name}{labels} {value + 0}\n" for labels, value in series if value is not None
    )
    kind = "counter" if name.endswith("_total") else "gauge"
    return f"# HELP {name} {help_}\n# TYPE {name} {kind}\n{lines}" if lines else ""


def _labels(labels: Mapping[str, str | None]) -> str:
    pairs = (f'{name}="{value.translate(_ESCAPES)}"' for name, value in labels.items() if value)
    return f"{{{','.join(pairs)}}}"
