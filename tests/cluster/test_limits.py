"""Within a limit the work grows with the input, and past it the refusal comes first."""

import json
import sys
import tracemalloc

import pytest

from agent.cluster import topology_yaml
from agent.formats.units import MIB
from tests.support.running import node_agent, program

MILLION = "r[1-1000]n[1-1000]"


@pytest.fixture
def measured(cli):
    """A command's outcome, and the most memory that it held."""

    def run(*arguments):
        tracemalloc.start()
        try:
            return cli(*arguments), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    return run


@pytest.fixture
def lines_run(cli):
    """How many lines of Python a command runs."""

    def run(*arguments):
        lines, earlier = 0, sys.gettrace()

        def trace(*_):
            nonlocal lines
            lines += 1
            return trace

        assert cli(*arguments).status == 0  # so that nothing is left to import
        sys.settrace(trace)
        try:
            cli(*arguments)
        finally:
            sys.settrace(earlier)
        return lines

    return run


@pytest.mark.parametrize("flags", [[], ["--addresses"], ["--by", "partition"]])
def test_four_times_the_cluster_takes_four_times_the_work(lines_run, save, flags):
    def work(racks):
        each = range(1, racks + 1)
        switches = "".join(f"SwitchName=l{n} Nodes=r{n}n[1-4]\n" for n in each)
        save("topology.conf", f"{switches}SwitchName=top Switches=l[1-{racks}]")
        hosts = f"r[1-{racks}]n[1-4]"
        lines = ["TopologyPlugin=topology/tree", "TopologyParam=RouteTree", f"NodeName={hosts}"]
        lines += (f"PartitionName=p{n} Nodes=r{n}n1" for n in each)
        lines += (f"PartitionName=q{n} Nodes=ALL,switch{{top}},r{n}n1" for n in each)
        conf = save("slurm.conf", "\n".join(lines))
        return lines_run("cluster", "route", "-w", hosts, "--slurm-conf", conf, *flags)

    assert work(400) < 4.2 * work(100)


@pytest.mark.parametrize(
    ("flag", "text"),
    [
        ("--topology", f"SwitchName=a Nodes=n1\nSwitchName=b Nodes={MILLION}"),
        ("--topology", f"SwitchName=a Nodes=n1\nSwitchName=b Switches={MILLION}"),
        ("--slurm-conf", f"NodeName=n1\nNodeName={MILLION}"),
        ("--slurm-conf", f"NodeName=n1\nNodeName=n2 NodeHostname={MILLION}"),
    ],
)
def test_the_line_that_takes_a_file_over_its_names_is_not_expanded(measured, save, flag, text):
    outcome, peak = measured("cluster", "route", "-w", "n1", flag, save("file.conf", text))
    assert "line 2: the file is over the limit of 1,000,000 names in all" in outcome.err
    assert peak < 40 * MIB


def test_repeated_hostlists_share_one_limit(measured):
    outcome, peak = measured("cluster", "route", "-w", "n1", "-w", MILLION)
    assert "-w: names more than the limit of 1,000,000 hosts" in outcome.err
    assert peak < 20 * MIB


def test_a_topology_yaml_is_refused_at_its_first_value_too_many(cli, save, monkeypatch):
    monkeypatch.setattr(topology_yaml, "MAX_VALUES", 7)
    topology = save("t.yaml", "- flat: true\n" * 9)
    refused = cli("cluster", "route", "-w", "n1", "--topology", topology)
    assert "line 3: over the limit of 7 keys and values" in refused.err


def test_too_many_levels_of_switches_are_refused(cli, save):
    chain = "".join(f"SwitchName=s{n + 1} Switches=s{n}\n" for n in range(32))
    topology = save("t.conf", f"SwitchName=s0\n{chain}")
    refused = cli("cluster", "route", "-w", "n1", "--topology", topology)
    assert "line 33: over the limit of 32 levels" in refused.err


def test_a_tree_is_refused_by_its_real_depth(cli, save):
    """Slurm forwards to nodes that are all on two leaves one by one."""
    text = "SwitchName=a Nodes=n[1-65]\nSwitchName=b Nodes=n[1-65]\nSwitchName=t Switches=a,b"
    for flags in (["--topology", save("t.conf", text)], ["--tree-width", 1]):
        assert cli("cluster", "route", "-w", "n[1-64]", *flags).out.count("└──") == 64
        refused = cli("cluster", "route", "-w", "n[1-65]", *flags)
        assert refused == (2, "", "node-agent: the tree is deeper than the limit of 64\n")


def test_a_forwarder_refuses_a_request_that_is_too_large_or_too_deep():
    tree = {}
    for _ in range(65):
        tree = {"n1": tree}
    transport = {"worker": "exec", "program": "false"}
    deep = {"version": 1, "host": "n0", "tree": tree, "queries": [], "transport": transport}
    for request, limit in ((json.dumps(deep), "64"), (" " * (16 * MIB + 1), "16 MiB")):
        refused = node_agent("cluster", "relay", input=request)
        assert refused.returncode == 2
        assert refused.stderr.endswith(f"the limit of {limit}\n")


def test_an_answer_that_is_refused_is_not_kept(measured, tmp_path):
    flood = program(tmp_path / "node", f"exec yes {'x' * 50_000}")
    flags = ("--worker", "exec", "--program", flood, "--fanout", 1, "--timeout", "1h")
    outcome, peak = measured("cluster", "topology", "-w", "n[1-4]", *flags)
    assert outcome.err == "node-agent: n[1-4]: answered with more than 16 MiB\n"
    assert peak < 32 * MIB
