"""Gets an answer from the daemon, or with `--root` from the root itself."""

import argparse
import json
from collections.abc import Iterable, Iterator

from agent import client
from agent.cli import complain, options
from agent.client import Fields


def ask(args: argparse.Namespace, route: str, **parameters: object) -> Fields:
    target = f"/v1/{route}"
    if given := {name: value for name, value in parameters.items() if value is not None}:
        from urllib.parse import urlencode

        target += "?" + urlencode(given, errors="replace")
    if args.root is None:
        return client.ask(options.socket_path(args), target)
    return _read_root(args, route, target)


def ask_pages(args: argparse.Namespace, route: str, **parameters: object) -> Iterator[Fields]:
    after = None
    while True:
        page = ask(args, route, **parameters, after=after)
        yield page
        if (after := page.get("next")) is None:
            return


def print_json(records: Iterable[Fields]) -> None:
    for record in records:
        print(json.dumps(record, separators=(",", ":")))


def _read_root(args: argparse.Namespace, route: str, target: str) -> Fields:
    """Run only the collectors that `route` needs, and answer through the daemon's own routes."""
    import asyncio

    import msgspec

    from agent.daemon.http.routes import Routes
    from agent.monitor.monitor import Monitor
    from agent.records.base import UNFILTERED

    async def read() -> Fields:
        needs_topology = route not in ("steps", "jobs", "gpus", "runs")
        monitor = Monitor(options.origin(args).load(), needs_topology=needs_topology)
        if route != "scale":
            await monitor.probe()
        if route in ("health", "scale"):
            await monitor.check_node()
        elif route != "topology":
            await monitor.tick()
        if route in ("steps", "jobs"):
            await monitor.measure_if_empty()
        monitor.close()
        reply = await Routes(monitor.snapshot).answer(target, UNFILTERED)
        fields = client.checked(reply.status, msgspec.json.decode(msgspec.json.encode(reply.body)))
        if route not in ("status", "health"):  # those answers include the failures
            for error in monitor.sources.failures.values():
                if error != fields.get("problem"):
                    complain(error)
        return fields

    return asyncio.run(read())
