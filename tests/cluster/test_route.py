import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from agent.cluster import routing
from agent.cluster.network import Network, Unit
from agent.cluster.routing import depth_of, hosts_in
from agent.formats.hostlist import expand
from agent.formats.slurm_syntax import pairs_of
from tests.support.running import pick
from tests.support.shared import PROJECT

VECTORS = json.loads((PROJECT / "tests/data/treewidth.json").read_text())
TREE = "TopologyPlugin=topology/tree"
TWO_LEAVES = "SwitchName=a Nodes=n[1,3]\nSwitchName=b Nodes=n[2,4]\nSwitchName=top Switches=a,b"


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
    conf = save("slurm.conf", f"{TREE}\ntopologyparam=routetree\nNodeName=n[1-14]")
    for files in (["--topology", switches], ["--slurm-conf", conf]):
        split = route(case["targets"], "--tree-width", case["width"], *files)
        assert split == (case["sublists"], case["depth"])


def test_addresses_are_slurms(cli, save, switches):
    conf = save("slurm.conf", f"{TREE}\nNodeName=n[1-14]")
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


@given(st.integers(1, 300), st.integers(2, 20))
def test_a_tree_has_each_host_once_and_the_stated_depth(count, width):
    hosts = expand(f"n[1-{count}]")
    first = routing.by_width(hosts, width)
    tree = routing.tree_of(first, lambda rest: routing.by_width(rest, width))
    assert (list(hosts_in(tree)), depth_of(tree)) == (hosts, first.depth)


def test_a_host_given_twice_is_drawn_once(cli):
    assert cli("cluster", "route", "-w", "n1,n1,n1,n2").out.startswith("2 nodes in 2 groups")


@pytest.mark.parametrize(
    ("settings", "groups"),
    [
        (f"{TREE}\nTopologyParam=RouteTree", ["n[1,3]", "n[2,4]"]),
        ("TopologyPlugin=Tree\nRoutePlugin=route/topology", ["n[1,3]", "n[2,4]"]),
        (f"{TREE}\nTopologyParam=RoutePart,RouteTree", ["n[1,3]", "n[2,4]"]),
        (TREE, ["n[1-2]", "n[3-4]"]),
        (f"{TREE}\nTopologyParam=RouteTree\nTopologyParam=Dragonfly", ["n[1-2]", "n[3-4]"]),
        ("TopologyParam=RouteTree", ["n[1-2]", "n[3-4]"]),
        ("TopologyParam=RouteTree,RoutePart", ["n4", "n1", "n2", "n3"]),
    ],
)
def test_only_the_tree_plugin_with_routetree_routes_by_switch(route, save, settings, groups):
    save("topology.conf", TWO_LEAVES)
    conf = save("slurm.conf", f"TreeWidth=2\nNodeName=n[1-4]\nPartitionName=p Nodes=n4\n{settings}")
    assert route("n[1-4]", "--slurm-conf", conf)[0] == groups
    assert route("n[1-4]", "--slurm-conf", conf, "--by", "switch")[0] == ["n[1,3]", "n[2,4]"]


def test_hosts_on_one_leaf_are_split_as_if_there_were_no_switches(route, save):
    save("topology.conf", TWO_LEAVES)
    text = f"{TREE}\nNodeName=n[1-4]\nPartitionName=p Nodes=n1\nTopologyParam=RouteTree"
    assert route("n3,n1", "--slurm-conf", save("slurm.conf", text))[0] == ["n3", "n1"]
    by_partition_too = save("slurm.conf", f"{text},RoutePart")
    assert route("n3,n1", "--slurm-conf", by_partition_too)[0] == ["n1", "n3"]


@pytest.mark.parametrize("flags", [[], ["--by", "switch"]])
def test_blocks_are_routed_by_width(route, save, flags):
    blocks = save("topology.conf", "BlockName=a Nodes=n[1,3]\nBlockName=b Nodes=n[2,4]")
    split = route("n[1-4]", "--tree-width", 2, "--topology", blocks, *flags)
    assert split == (["n[1-2]", "n[3-4]"], 2)


def test_a_nodes_own_topology_moves_it_for_the_controller_but_not_for_slurmd(cli, route, save):
    save("topology.conf", TWO_LEAVES)
    nodes = (
        "NodeName=n[1-2]\nNodeName=n3 Topology=default:b\nNodeName=n4 Topology=other:a\n"
        "NodeName=DEFAULT Topology=default:top:row:new\nNodeName=n[5-6]"
    )
    conf = save("slurm.conf", f"{TREE}\nTopologyParam=RouteTree\n{nodes}")
    assert route("n[1-6]", "--slurm-conf", conf)[0] == ["n1", "n[2-3]", "n[5-6]", "n4"]
    address = cli("cluster", "route", "--addresses", "-w", "n3", "--slurm-conf", conf).out
    assert address.startswith("top.a.n3 ")


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ("nowhere", "topology 'default' has no 'nowhere'"),
        ("top", "'top' is not a leaf switch"),
        ("a:new", "switch 'new' is under a switch that has nodes"),
    ],
)
def test_a_place_that_the_controller_refuses_is_refused(cli, save, place, message):
    topology = save("topology.conf", TWO_LEAVES)
    conf = save("slurm.conf", f"NodeName=n[1-3]\nNodeName=n4 Topology=default:{place}")
    refused = cli("cluster", "route", "-w", "n1", "--slurm-conf", conf, "--topology", topology)
    assert refused == (2, "", f"node-agent: {conf}: line 2: {message}\n")


@st.composite
def hierarchies(draw):
    """A node can be on several leaves or none, and a switch under several others or none."""
    nodes = st.lists(st.sampled_from("abcdefgh"), unique=True, max_size=3)
    units = {f"l{n}": Unit(None, dict.fromkeys(draw(nodes), ""), []) for n in range(4)}
    for number in range(draw(st.integers(0, 4))):
        children = st.lists(st.sampled_from(list(units)), unique=True, min_size=1, max_size=3)
        units[f"s{number}"] = Unit(None, {}, draw(children))
    return Network("tree", dict(draw(st.permutations(list(units.items())))))


@given(hierarchies(), st.lists(st.sampled_from("abcdefgh"), unique=True, min_size=1))
def test_a_tree_by_switch_has_each_host_once(network, hosts):
    def split(hosts):
        return routing.by_switch(hosts, network, sorted, 2, lambda h: routing.by_width(h, 2))

    assert sorted(hosts_in(routing.tree_of(split(hosts), split))) == sorted(hosts)
