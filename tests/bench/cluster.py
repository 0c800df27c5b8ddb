"""A query of 1,000 simulated nodes against bare clush, `fit` on 10,000, and `route` on 32,000."""

import json
import os
import sys
from pathlib import Path

from tests.bench.measure import Report, best_of
from tests.support.running import COMMAND, node_agent, program
from tests.support.shared import PROJECT


def run(directory, report: Report):
    answer = node_agent(
        "topology", "--json", "--root", PROJECT / "fake_sysfs/gpu-node", "--config", os.devnull
    ).stdout
    node = program(directory / "node", f"echo '{answer.strip()}'")
    nodes = ["-w", "n[1-1000]", "--worker", "exec", "--fanout", "64"]
    clush = [
        Path(sys.executable).with_name("clush"),
        "--nostdin",
        "-R",
        "exec",
        "-f",
        "64",
        "-w",
        "n[1-1000]",
    ]
    ours, bare = best_of(
        [*COMMAND, "cluster", "topology", *nodes, "--program", node],
        [*clush, f"echo node-agent-answer; {node} topology --json"],
    )
    detail = f"{ours.seconds:.2f} and {bare.seconds:.2f} CPU-seconds"
    report.at_most("cluster: 1,000 nodes against clush", ours.seconds / bare.seconds, 1.5, detail)

    # Enough CPUs on some and enough GPUs on others, so that only the search itself can fail.
    sizes = (
        {"host": f"n{n}", "free_cpus": (64, 1)[n % 2], "free_gpus": (1, 8)[n % 2], "weight": n % 7}
        for n in range(10_000)
    )
    (directory / "nodes").write_text("\n".join(map(json.dumps, sizes)))
    fit = [
        *COMMAND,
        "cluster",
        "fit",
        "--nodes-file",
        directory / "nodes",
        "--max-nodes",
        "2",
        "--cpus",
        "128",
    ]
    hopeless, easy = best_of([*fit, "--gpus", "16"], fit, statuses=(0, 1))
    detail = f"{hopeless.seconds:.2f} and {easy.seconds:.2f} CPU-seconds"
    report.at_most(
        "fit: 10,000 nodes, no fit against a fit", hopeless.seconds / easy.seconds, 20, detail
    )

    large, small = best_of(route_by_switch(directory, 1000), route_by_switch(directory, 100))
    detail = f"{large.seconds:.2f} and {small.seconds:.2f} CPU-seconds"
    report.at_most(
        "route: 32,000 nodes by switch against 3,200", large.seconds / small.seconds, 12, detail
    )


def route_by_switch(directory, leaves):
    lines = [f"SwitchName=l{n} Nodes=r{n}n[1-32]" for n in range(1, leaves + 1)]
    topology = directory / f"topology-{leaves}.conf"
    topology.write_text("\n".join([*lines, f"SwitchName=top Switches=l[1-{leaves}]"]))
    return [*COMMAND, "cluster", "route", "-w", f"r[1-{leaves}]n[1-32]", "--topology", topology]
