"""`node-agent gpus --check`: each call that two readings make, for a site to send with a report."""

import asyncio
import platform
from collections.abc import AsyncIterator, Iterator

import msgspec
from msgspec.structs import astuple, replace

from agent import __version__
from agent.cli import complain
from agent.cli.query import print_json
from agent.collectors.gpus.faults import PastFaults
from agent.collectors.gpus.health import GpuChecks
from agent.collectors.gpus.messages import Call, KernelLog, Message, Reading
from agent.collectors.gpus.reader import started
from agent.config import Config
from agent.errors import AgentError, printable
from agent.formats.words import percent, size
from agent.formats.xids import meaning
from agent.monitor.monitor import Monitor

_SECONDS_APART = 1.0


def check(config: Config, *, as_json: bool) -> int:
    return asyncio.run(_check(config, as_json))


async def _check(config: Config, as_json: bool) -> int:
    reading, past = Reading(), PastFaults()
    if not as_json:
        print(f"node-agent {__version__}, Linux {platform.release()}, {platform.machine()}")
    async for message in _messages(config):
        if as_json:
            print_json([msgspec.to_builtins(message)])
        else:
            print("\n".join(map(printable, _lines(message))), flush=True)
        if isinstance(message, Reading):
            reading = message
            past.add_reading(reading, now=0)
    for problem in (problems := [*reading.errors, *GpuChecks(reading, past, read_at=0).problems()]):
        complain(problem)
    return 1 if problems else 0


async def _messages(config: Config) -> AsyncIterator[Message]:
    monitor = Monitor(config, needs_topology=False)
    await monitor.probe()
    request, mode = monitor.gpus.request(readings=2), monitor.snapshot().gpus.mode
    monitor.close()
    if mode == "paused":
        raise AgentError("the reading is paused; `node-agent gpus --resume` ends that")
    if not request.addresses:
        raise AgentError(
            "no GPU to read: this node has no NVIDIA or AMD GPU"
            if monitor.root.is_real
            else "no GPU to read: this root has no AMD GPU, and NVIDIA's are read under another "
            "root than / only if gpus.nvml_library is set"
        )
    async with started(replace(request, interval=_SECONDS_APART, traces=True)) as reader:
        async for message in reader.messages():
            if message:
                yield message


def _lines(message: Message) -> Iterator[str]:
    if isinstance(message, Call):
        gpu, name, result, seconds = astuple(message)
        yield f"{seconds * 1000:8.2f} ms  {gpu:<14} {name}: {result}"
    elif isinstance(message, Reading):
        yield "A reading is complete."
        for gpu in message.devices:
            placed = sum(bool(each.cgroups) for each in gpu.processes or ())
            count = "unknown" if gpu.processes is None else len(gpu.processes)
            yield (
                f"GPU {gpu.id}: {percent(gpu.busy_percent)} busy, SMs {percent(gpu.sm_percent)}, "
                f"{size(gpu.mem_used_bytes)} of {size(gpu.mem_total_bytes)}; "
                f"processes: {count}, of which {placed} in a known cgroup"
            )
            yield from (f"GPU {gpu.id} {note}" for note in gpu.condition.notes)
    elif isinstance(message, KernelLog):
        for xid in message.xids:
            yield f"GPU {xid.address}, in the kernel's log: {meaning(xid.number)}"
    else:
        yield f"GPU {message.address}: {meaning(message.number)}"
