"""The nodes, their order and their partitions, from slurm.conf."""

import pytest

from agent.cluster.site import Site


@pytest.fixture
def site(save):
    return lambda text, *hosts: Site(hosts, str(save("slurm.conf", text)), None)


def test_a_real_slurm_conf_is_read_as_slurm_reads_it(route, save):
    save(
        "lab-nodes.conf",
        "NodeName=DEFAULT Feature=cpu\n"
        'nodename=c[1-4] Reason="a b \\# c"\nNodeName=g[1-2] Features=gpu,big',
    )
    conf = save(
        "slurm.conf",
        "ClusterName=Lab\n#TreeWidth=1\nSlurmdLogFile=\n treewidth = 2\n"
        "Include %c-nodes.conf\nDownNodes=c1 State=DRAIN\n"
        "TopologyParam=Dragonfly,RoutePart\nNodeSet=gpus Feature=gpu\n"
        "PartitionName=gpu \\\n   Nodes=gpus\nPartitionName=DEFAULT Nodes=ALL\nPARTITIONNAME=all\n",
    )
    assert route("g[1-2],c[1-4]", "--slurm-conf", conf) == (["g1", "g2", "c[1-2]", "c[3-4]"], 2)


def test_defaults_add_up_and_apply_to_the_lines_after_them(site):
    conf = site(
        "NodeName=a\nNodeName=default Weight=5\nNodeName=DEFAULT Features=x\n"
        "NodeName=b\nNodeName=c Weight=0 Feature=y"
    ).conf
    assert conf.weights == {"a": 1, "b": 5, "c": 0}
    assert (conf.with_feature("x"), conf.with_feature("y")) == (["b"], ["c"])


@pytest.mark.parametrize(
    ("nodes", "members"),
    [
        ('""', []),
        ("all", ["n1", "n2", "n3", "n4"]),
        ('"n1 n4"', ["n1", "n4"]),
        ("both", ["n1", "n3", "n4"]),
        ("outer,n2", ["n1", "n2", "n3", "n4"]),
        ("feature{big},n1", ["n1", "n3", "n4"]),
        ("feature{none}", []),
        ("switch{top}", ["n1", "n2", "n3"]),
        ("switchwith{n2}", ["n1", "n2"]),
    ],
)
def test_a_partition_has_nodes_sets_and_hostlist_functions(site, save, nodes, members):
    save(
        "topology.conf",
        "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n3\nSwitchName=top Switches=a,b",
    )
    text = (
        "TopologyPlugin=topology/tree\nNodeName=n[1-2]\nNodeName=n[3-4] Features=ib,big\n"
        "NodeSet=outer Nodes=both,outer\nNodeSet=both Nodes=n1 Feature=big\n"
        f"PartitionName=p Nodes={nodes}\nPartitionName=rest Nodes=ALL"
    )
    expected = {node: 0 if node in members else 1 for node in ("n1", "n2", "n3", "n4")}
    assert site(text).partition_of == expected


@pytest.mark.parametrize(
    "line",
    [
        "Include missing.conf",
        "PartitionName=p Nodes=n1,missing",
        "PartitionName=p Nodes=block{missing}",
    ],
)
def test_what_a_line_names_and_is_not_there_is_reported_at_that_line(cli, save, line):
    conf = save("slurm.conf", f"NodeName=n1\n{line}")
    refused = cli("cluster", "route", "-w", "n1", "--slurm-conf", conf)
    assert refused.status == 2
    assert "missing" in refused.err.partition("slurm.conf: line 2: ")[2]


@pytest.mark.parametrize(
    ("plugin", "option", "table"),
    [
        ("tree", "", ["n1", "n2", "n9", "n10"]),
        ("tree", "SwitchAsNodeRank", ["n2", "n10", "n9", "n1"]),
        ("block", "BlockAsNodeRank", ["n2", "n10", "n9", "n1"]),
        ("block", "SwitchAsNodeRank", ["n1", "n2", "n9", "n10"]),
    ],
)
def test_nodes_are_sorted_by_name_or_else_by_rank(site, save, plugin, option, table):
    key = {"tree": "SwitchName", "block": "BlockName"}[plugin]
    save("topology.conf", f"{key}=z Nodes=n[1,9-10]\n{key}=a Nodes=n1")
    text = f"TopologyPlugin=topology/{plugin}\nTopologyParam={option}\nNodeName=n[10,1,9,2]"
    assert list(site(text).table) == table


def test_dynamic_nodes_come_last_and_have_the_last_defaults(site):
    text = (
        "MaxNodeCount=4\nNodeName=n1\nNodeName=DEFAULT Weight=3 Features=spot\n"
        "PartitionName=a Nodes=d9,absent\nPartitionName=b Nodes=feature{spot}"
    )
    found = site(text, "d10", "n1", "d9")
    weights = [(node, found.weight_of(node)) for node in found.table]
    assert weights == [("n1", 1), ("d9", 3), ("d10", 3)]
    assert found.partition_of == {"d9": 0, "d10": 1}


def test_a_host_is_taken_as_dynamic_aloud_and_only_within_maxnodecount(cli, save):
    conf = save("slurm.conf", "MaxNodeCount=3\nNodeName=n1")
    taken = cli("cluster", "route", "--json", "-w", "n1,d[1-2]", "--slurm-conf", conf)
    assert taken.records == [{"groups": ["n1", "d1", "d2"], "depth": 1}]
    assert f"d[1-2]: not in {conf}, so taken as dynamic" in taken.err
    refused = cli("cluster", "route", "-w", "d[1-3]", "--slurm-conf", conf)
    assert refused.status == 2
    assert "has no node d[1-3], and room for only 2 more" in refused.err


@pytest.mark.parametrize(
    ("line", "settings"),
    [
        ("SelectType=select/cons_tres\nPartitionName=p LLN=no", []),
        ("SelectType=select/linear", ["select/linear"]),
        ("SchedulerParameters=bf_continue,pack_serial_at_end", ["pack_serial_at_end"]),
        ("PartitionName=DEFAULT LLN=YES\nPartitionName=p", ["a partition's LLN"]),
        ("PartitionName=p Topology=blocks", ["a partition's Topology"]),
    ],
)
def test_the_settings_that_change_the_choice_of_nodes_are_found(site, line, settings):
    assert site(line).conf.selection_settings() == settings
