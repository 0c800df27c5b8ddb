"""Check the node against the config's `expect:` block, and print a line for each failed check.

Exits with 0 if the node is healthy, and 1 if it is not. It drains nothing.
"""

import argparse
import json

from agent.cli import complain, options
from agent.cli.query import ask, print_json
from agent.client import Fields
from agent.errors import AgentError, printable
from agent.formats.units import MIB

EXAMPLE = "node-agent health --learn --root /"

# MemTotal varies a little between kernels, and drops by more than this margin when a DIMM is lost.
_MIN_MEMORY_RATIO = 0.99


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--learn", action="store_true", help="print the expect: block of the node as it is"
    )
    options.add_query(parser)


def run(args: argparse.Namespace) -> int:
    if args.learn:
        return _learn(args)
    health = ask(args, "health")
    if args.json:
        print_json([health])
    else:
        print("\n".join(map(printable, health["problems"])) or "healthy")
        if args.config and not args.root:
            complain("that is by the daemon's own config; to try this one, add --root /")
        elif not health["has_expectations"]:
            complain("the config expects nothing of the hardware; see health --learn")
    return 0 if health["healthy"] else 1


def _learn(args: argparse.Namespace) -> int:
    status = ask(args, "status")
    if status["topology"] is None or "topology" in status["failed_sources"]:
        raise AgentError(
            f"no topology: {status['failed_sources'].get('topology', 'not yet taken')}"
        )
    expect = _expectations(status["topology"], status["node"]["mem_total_bytes"])
    if args.json:
        print_json([{"expect": expect}])
    else:
        print("expect:", *(f"  {key}: {json.dumps(expect[key])}" for key in expect), sep="\n")
    return 0


def _expectations(topology: Fields, mem_total_bytes: int | None) -> Fields:
    """The `expect` block for this hardware, without the values that are unknown."""
    expect = {key: topology[key] for key in ("sockets", "cores", "threads", "gpus")}
    ids = {
        f"{gpu['vendor_id']}:{gpu['device_id']}"
        for gpu in topology["gpu_devices"] or ()
        if gpu["device_id"]
    }
    expect["gpu_pci_id"] = sorted(ids) or None
    if mem_total_bytes:
        least = int(mem_total_bytes * _MIN_MEMORY_RATIO) // MIB
        expect["min_memory"] = f"{least // 1024}G" if least >= 200 * 1024 else f"{least}M"
    return {key: value for key, value in expect.items() if value is not None}
