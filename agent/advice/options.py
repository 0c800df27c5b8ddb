"""Writes an amount of memory as the option that the submission itself used."""

import math

from agent.advice.submission import Asked
from agent.formats.units import MIB

MAX_NODE_PERCENT = 90  # of its memory, that a job can surely get; Slurm keeps some back


def rounded_up(size_bytes: float) -> int:
    """Rounds up to two digits of MiB, or from 10G to whole GiB. Whole GiB stay as they are."""
    mebibytes = max(1.0, round(size_bytes / MIB, 6))
    in_gibibytes = mebibytes > 9900 or mebibytes % 1024 == 0
    step = 1024 if in_gibibytes else 100 if mebibytes > 1000 else 10
    return math.ceil(mebibytes / step) * step * MIB


def written(size_bytes: int) -> str:
    mebibytes = size_bytes // MIB
    return f"{mebibytes}M" if mebibytes % 1024 else f"{mebibytes // 1024}G"


def memory_per_unit(asked: Asked) -> tuple[str, int] | None:
    """The option and its bytes, if the submission's memory goes by its CPUs or its GPUs."""
    if per_gpu := asked.details.mem_per_gpu_bytes:
        return "--mem-per-gpu", per_gpu
    return ("--mem-per-cpu", asked.mem_per_cpu_bytes) if asked.mem_per_cpu_bytes else None


def memory_option(asked: Asked, wanted_bytes: float, had_bytes: int) -> tuple[str, ...]:
    """The one that turns `had_bytes` on a node into `wanted_bytes`; none if its form is unknown.

    sbatch refuses `--mem` beside `--mem-per-cpu`, so a guess could stop the next submission.
    """
    if per_unit := memory_per_unit(asked):
        option, size_bytes = per_unit
        if option == "--mem-per-gpu" and asked.details.mem_is_default:
            return ()  # Slurm shows the site's default even for a job that has its own --mem
        return (f"{option}={written(rounded_up(size_bytes * wanted_bytes / had_bytes))}",)
    return (f"--mem={written(rounded_up(wanted_bytes))}",) if asked.has_form else ()
