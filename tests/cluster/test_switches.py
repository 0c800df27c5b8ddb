"""Reading topology.conf and topology.yaml, as the nodes' addresses show it."""

import pytest

TORUS = "- torus3d:\n    toruses:\n      - name: t\n        dims: {x: 2, y: 2, z: 2}\n        "


@pytest.fixture
def addresses(cli, save):
    """With `conf`, the topology file is only beside slurm.conf."""

    def read(hosts, name, text, conf=None):
        files = ["--topology", save(name, text)]
        if conf is not None:
            files = ["--slurm-conf", save("slurm.conf", conf)]
        outcome = cli("cluster", "route", "--addresses", "-w", hosts, *files)
        assert outcome.status == 0, outcome.err
        return outcome.out.splitlines()

    return read


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "t.conf",
            "BlockSizes=2,4\nBlockName=empty\nblockname=b Nodes=n[1-2]\nBlockName=c Nodes=n2",
        ),
        ("t.yaml", "- block: {block_sizes: [2], blocks: [{block: a}, {block: b, nodes: n2}]}"),
    ],
)
def test_a_node_is_in_its_first_block_or_in_none(addresses, name, text):
    assert addresses("n[2-3]", name, text) == ["b.n2 block.node", "n3 node"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("topology.conf", "RingName=r Nodes=n3,n9,n1"),
        ("topology.yaml", "- ring: {rings: [{ring: r, nodes: 'n3,n9,n1'}]}"),
    ],
)
def test_a_position_in_a_ring_counts_only_nodes_that_exist(addresses, name, text):
    assert addresses("n1", name, text) == ["r:2.n1 ring:position.node"]
    conf = "TopologyPlugin=topology/ring\nNodeName=n[1-3]"
    assert addresses("n1", name, text, conf) == ["r:1.n1 ring:position.node"]


def test_a_torus_is_filled_along_x_first(addresses):
    whole = addresses("n[2-3,5]", "t.yaml", f"{TORUS}nodes: n[1-8]")
    assert [line.split()[0] for line in whole] == ["t:1:0:0.n2", "t:0:1:0.n3", "t:0:0:1.n5"]
    region = "{anchor: {x: 1, z: 1}, dims: {x: 1, y: 2, z: 1}, nodes: 'n[1-2]'}"
    in_region = addresses("n2", "t.yaml", f"{TORUS}regions: [{region}]")
    assert in_region == ["t:1:1:1.n2 torus:x:y:z.node"]


@pytest.mark.parametrize("rest", ["", ", nodes: ''", ", nodes: null, children: ~"])
def test_a_leaf_may_be_empty(addresses, rest):
    switches = f"{{switch: a, nodes: n1}}, {{switch: b{rest}}}, {{switch: top, children: 'a,b'}}"
    conf = "SwitchName=a Nodes=n1\nSwitchName=b LinkSpeed=1\nSwitchName=top Switches=a,b"
    for file in (("t.yaml", f"- tree: {{switches: [{switches}]}}"), ("t.conf", conf)):
        assert addresses("n1", *file) == ["top.a.n1 switch.switch.node"]


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("- flat: {alpha_step_rank: true}", "n1"),
        ("- {flat: {}, tree: {}}", "n1"),
        ("- {block: {}, flat: false, tree: {switches: [{switch: s, nodes: n1}]}}", "s.n1"),
        ("- tree: {switches: [{switch: s, nodes: n1, children: ignored}]}", "s.n1"),
        ("- flat: y\n- {cluster_default: T, block: {blocks: [{block: b, nodes: n1}]}}", "b.n1"),
    ],
)
def test_a_topology_yaml_beats_the_plugin_and_topology_conf(addresses, save, text, address):
    save("topology.conf", "SwitchName=unread Nodes=n1")
    conf = "TopologyPlugin=topology/tree\nNodeName=n1"
    assert addresses("n1", "topology.yaml", text, conf)[0].split()[0] == address


@pytest.mark.parametrize("plugin", [None, "flat", "none", "default", "3d_torus", "hypercube"])
def test_a_topology_conf_that_no_plugin_reads_is_not_read(addresses, plugin):
    conf = "NodeName=n1" + (f"\nTopologyPlugin=topology/{plugin}" if plugin else "")
    assert addresses("n1", "topology.conf", "SwitchName=s Nodes=n1\njunk", conf) == ["n1 node"]


def test_a_node_can_be_given_by_its_hostname_or_feature_and_can_be_dynamic(addresses):
    conf = (
        "TopologyPlugin=topology/tree\nMaxNodeCount=9\nDebugFlags=GLOB_SILENCE\n"
        "NodeName=n[1-2] NodeHostname=h[1-2]\nNodeName=n3 Features=ib"
    )
    text = "Include conf.d/*\nSwitchName=s Nodes=h2,feature{ib},d1"
    found = addresses("n[1-3],d1", "topology.conf", text, conf)
    assert [line.split()[0] for line in found] == [".n1", "s.n2", "s.n3", "s.d1"]


def test_the_plugins_file_must_be_there_and_be_its_own_once_it_is_needed(cli, save):
    conf = save("slurm.conf", "TopologyPlugin=topology/block\nNodeName=n1")
    route = ("cluster", "route", "-w", "n1", "--slurm-conf", conf)
    assert cli(*route).status == 0
    assert "topology.conf: No such file" in cli(*route, "--addresses").err
    save("topology.conf", "SwitchName=s Nodes=n1")
    assert "line 1: topology/block reads BlockName, " in cli(*route, "--addresses").err


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.conf", "SwitchName=a\nSwitchName=a", "line 2: switch 'a' is defined twice"),
        ("t.conf", "BlockName=a\nBlockName=a", "line 2: block 'a' is defined twice"),
        ("t.conf", "SwitchName=a Switches=b", "line 1: there is no switch 'b'"),
        ("t.conf", "SwitchName=a Switches=b\nSwitchName=b Switches=a", "is under itself"),
        ("t.conf", "SwitchName=a Nodes=n1 Switches=b", "line 1: switch 'a' has both"),
        ("t.conf", "\nSwitchName=a Nodes=n[2-1]", "line 2: 'n[2-1]': the range"),
        ("t.conf", "SwitchName=a Nodes", "line 1: expected Key=Value, found 'Nodes'"),
        ("t.conf", "SwitchName=a Node=n1", "LinkSpeed, not 'node'"),
        ("t.conf", "SwitchName=a\nBlockName=b", "line 2: topology/tree reads"),
        ("t.conf", "SwitchName=a Nodes=feature{ib}", "line 1: only slurm.conf can say"),
        ("t.conf", "# none", "defines no switch"),
        ("t.conf", "BlockSizes=2", "defines no block"),
        ("t.yaml", "- tree: {switches: [\n", "line 2: not valid YAML"),
        ("t.yaml", "tree: 1", "expected a list of topologies"),
        ("t.yaml", "- block: {}", "line 1: the default topology needs exactly one of"),
        ("t.yaml", "- {flat: true, ring: {rings: []}}", "needs exactly one of"),
        ("t.yaml", "- tree:\n    switches:\n      - {nodes: a}", "line 3: the switch has no name"),
        ("t.yaml", "- &a {flat: true}\n- *a", "line 2: Slurm reads no aliases"),
        ("t.yaml", f"{TORUS}nodes: n[1-7]", "line 3: dims has room for 8 nodes, not 7"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(cli, save, name, text, message):
    outcome = cli("cluster", "route", "-w", "n1", "--topology", save(name, text))
    assert (outcome.status, outcome.out) == (2, "")
    assert f"{name}: " in outcome.err
    assert message in outcome.err
