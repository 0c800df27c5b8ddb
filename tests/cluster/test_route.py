import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from agent.cluster import routing
from agent.cluster.conf_syntax import pairs_of
from agent.cluster.fanout import depth_of, hosts_in
from agent.formats.hostlist import expand
from tests.support.running import pick
from tests.support.shared import PROJECT

VECTORS = json.loads((PROJECT / "tests/data/treewidth.json").read_text())


@pytest.fixture(params=["conf", "as-saved", "yaml"])
def switches(request, save):
    text = "\n".join(VECTORS["topology_conf"])
    if request.param == "yaml":
        names = {"switchname": "switch", "nodes": "nodes", "switches": "children"}
        listed = [
            {names[key]: value for key, value in pairs_of(line).items()}
            for line in text.splitlines()
        ]
        default = {"topology": "main", "cluster_default": True, "tree": {"switches": listed}}
        return save("topology.yaml", yaml.safe_dump([{"topology": "other", "flat": True}, default]))
    if request.param == "as-saved":
        first, rest = text.split("\n", 1)
        save("more/switches.conf", rest.replace("Switches=", "\\ # below\n  SWITCHES = "))
        text = f"\ufeff# ours\n\n{first.lower()} LinkSpeed=100\nINCLUDE more/switches.conf\n"
        text = text.replace("\n", "\r\n")
    return save("topology.conf", text)


@pytest.mark.parametrize(
    "case", VECTORS["split"], ids=lambda case: f"{case['hosts']}/{case['width']}"
)
def test_the_split_by_width_is_slurms(route, case):
    groups, depth = route(f"n[1-{case['hosts']}]", "--tree-width", case["width"])
    assert ([len(expand(group)) for group in groups], depth) == (case["sizes"], case["depth"])


@pytest.mark.parametrize("case", VECTORS["trees"], ids=lambda case: case["hosts"])
def test_whole_trees_are_slurms(route, case):
    groups, depth = route(case["hosts"], "--tree-width", case["width"])
    assert (list(map(expand, groups)), depth) == (case["sublists"], case["depth"])
    first = routing.by_width(expand(case["hosts"]), case["width"])
    tree = routing.tree_of(first, lambda hosts: routing.by_width(hosts, case["width"]))
    assert tree == case["tree"]


@pytest.mark.parametrize("case", VECTORS["route_part"], ids=lambda case: case["targets"])
def test_the_split_by_partition_is_slurms(route, save, case):
    lines = [f"TreeWidth={case['width']}", "TopologyParam=RoutePart", f"NodeName={case['nodes']}"]
    lines += (
        f"PartitionName=p{number} Nodes={nodes}" for number, nodes in enumerate(case["partitions"])
    )
    conf = save("slurm.conf", "\n".join(lines))
    assert route(case["targets"], "--slurm-conf", conf) == (case["sublists"], case["depth"])


@pytest.mark.parametrize("case", VECTORS["route_tree"], ids=lambda case: case["targets"])
def test_the_split_by_switch_is_slurms(route, save, switches, case):
    conf = save("slurm.conf", "topologyparam=routetree\nNodeName=n[1-14]")
    for files in (["--topology", switches], ["--slurm-conf", conf]):
        split = route(case["targets"], "--tree-width", case["width"], *files)
        assert split == (case["sublists"], case["depth"])


def test_addresses_are_slurms(cli, save, switches):
    conf = save("slurm.conf", "NodeName=n[1-14]")
    for case in VECTORS["addresses"]:
        outcome = cli("cluster", "route", "--addresses", "-w", case["node"], "--slurm-conf", conf)
        expected = (0, f"{case['addr']} {case['pattern']}\n") if case["addr"] else (2, "")
        assert outcome[:2] == expected


def test_the_daemons_topology_line_has_its_address(node, start, switches, save):
    node.write("proc/sys/kernel/hostname", "n8.example.org")
    daemon = start(node, f"topology: {{switches: {switches}}}")
    fields = ("topology_addr", "topology_addr_pattern")
    address = pick(daemon.wait_for("topology"), *fields)
    assert address == ("top.mid,mid2.s[2-3].n8", "switch.switch.switch.node")
    daemon.reload(f"topology: {{switches: {save('flat.yaml', '- flat: true')}, node_name: g1}}")
    assert pick(daemon.wait_for("topology", 2), *fields) == ("g1", "node")
    daemon.reload("topology: {switches: /absent}")
    assert pick(daemon.wait_for("topology", 3), *fields, "source") == (None, None, "sysfs")
    daemon.wait_for("source_failed", source="switches")


def test_the_manual_shows_the_real_drawing(cli):
    drawing = cli("cluster", "route", "-w", "n[1-7]", "--tree-width", "2").out
    assert drawing.startswith("7 nodes")
    assert drawing in (PROJECT / "docs/cluster.md").read_text()


@given(st.integers(1, 300), st.integers(1, 20))
def test_a_tree_has_each_host_once_and_the_stated_depth(count, width):
    hosts = expand(f"n[1-{count}]")
    first = routing.by_width(hosts, width)
    tree = routing.tree_of(first, lambda rest: routing.by_width(rest, width))
    assert (list(hosts_in(tree)), depth_of(tree)) == (hosts, first.depth)


def test_a_host_given_twice_is_drawn_once(cli):
    assert cli("cluster", "route", "-w", "n1,n1,n1,n2").out.startswith("2 nodes in 2 groups")
