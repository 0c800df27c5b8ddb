"""Prints a tick's CPU time for I/O against a plain loop's, where the kernel writes the files."""

import asyncio
import time
from pathlib import Path

from agent.collectors.interface import Context, NodeFacts
from agent.collectors.io.collector import IoCollector
from agent.config import Config
from agent.node.root import Root
from agent.records import discard
from agent.runtime.sources import Sources


async def main():
    collector = IoCollector(Context(Root("/"), Sources(discard), discard, watch=True), Config())
    ours, plain = [], []
    for _ in range(40):
        began = time.process_time()
        await collector.measure(NodeFacts(name="node1"))
        between = time.process_time()
        Path("/proc/self/mountstats").read_text()
        ours.append(between - began)
        plain.append(time.process_time() - between)
    print(
        f"{min(ours) / min(plain):.2f} times a plain read, which takes {min(plain) * 1000:.1f} ms"
    )


asyncio.run(main())
