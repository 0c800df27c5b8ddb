"""Reading slurm.conf and the topology files beside it."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.cluster.conf_syntax import logical_lines, pairs_of
from agent.cluster.slurm_conf import read_slurm_conf
from agent.errors import SourceError


def test_a_real_slurm_conf_is_read_as_slurm_reads_it(route, save):
    save(
        "lab-nodes.conf",
        "NodeName=DEFAULT Feature=cpu\n"
        'nodename=c[1-4] Reason="a b \\# c"\nNodeName=g[1-2] Features=gpu,big',
    )
    conf = save(
        "slurm.conf",
        "ClusterName=Lab\n#TreeWidth=1\nSlurmdLogFile=\nJobComp= treewidth = 2\n"
        "Include %c-nodes.conf\n"
        "TopologyParam=Dragonfly,RoutePart\nNodeSet=gpus Feature=gpu\n"
        "PartitionName=gpu \\\n   Nodes=gpus\nPartitionName=DEFAULT Nodes=ALL\nPARTITIONNAME=all\n",
    )
    assert route("g[1-2],c[1-4]", "--slurm-conf", conf) == (["g1", "g2", "c[1-2]", "c[3-4]"], 2)


def test_a_nodes_own_feature_beats_the_default_in_either_spelling(route, save):
    lines = "NodeName=DEFAULT Features=a\nNodeName=n[1-4] Feature=b\nNodeSet=s Feature=b\n"
    conf = save("slurm.conf", lines + "PartitionName=p Nodes=s\nTreeWidth=2")
    assert route("n[1-4]", "--slurm-conf", conf, "--by", "partition")[0] == ["n[1-2]", "n[3-4]"]


def test_a_flat_plugin_ignores_a_leftover_topology_conf(cli, save):
    save("topology.conf", "SwitchName=s1 Nodes=n1")
    conf = save("slurm.conf", "NodeName=n1\nTopologyPlugin=topology/flat")
    done = cli("cluster", "route", "--addresses", "--json", "-w", "n1", "--slurm-conf", conf)
    assert done.records[0]["topology_addr"] == "n1"


@pytest.mark.parametrize("line", ["Include missing.conf", "PartitionName=p Nodes=n1,missing"])
def test_what_a_line_names_and_is_not_there_is_reported_at_that_line(save, line):
    with pytest.raises(SourceError, match=r"slurm\.conf: line 2: .*missing"):
        read_slurm_conf(str(save("slurm.conf", f"NodeName=n1\n{line}")))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "t.conf",
            "SwitchName=a Nodes=n1\nSwitchName=a Nodes=n2",
            "line 2: switch 'a' is defined twice",
        ),
        ("t.conf", "SwitchName=a Switches=b", "line 1: there is no switch 'b'"),
        ("t.conf", "SwitchName=a Switches=b\nSwitchName=b Switches=a", "is under itself"),
        ("t.conf", "SwitchName=a Nodes=n1 Switches=b", "line 1: switch 'a' needs either"),
        ("t.conf", "\nSwitchName=a Nodes=n[2-1]", "line 2: 'n[2-1]': the range"),
        ("t.conf", "SwitchName=a Nodes", "line 1: expected Key=Value, found 'Nodes'"),
        ("t.conf", "# none", "has no switches"),
        ("t.conf", "Include t.conf", "does a file include itself?"),
        ("t.conf", "BlockName=b1 Nodes=n1", "only tree and flat"),
        ("t.yaml", "- tree: {switches: [\n", "line 2: not valid YAML"),
        ("t.yaml", "tree: 1", "expected a list of topologies"),
        ("t.yaml", "- block: {}", "neither a tree nor flat"),
        (
            "t.yaml",
            "- tree:\n    switches:\n      - {switch: a}",
            "line 3: switch 'a' needs either",
        ),
    ],
)
def test_a_bad_file_is_refused_with_its_place(cli, save, name, text, message):
    outcome = cli("cluster", "route", "-w", "n1", "--topology", save(name, text))
    assert (outcome.status, outcome.out) == (2, "")
    assert f"{name}: " in outcome.err
    assert message in outcome.err


@given(st.text('aB= "\\#\n', max_size=30))
def test_any_line_is_pairs_or_a_reason(text):
    for _, line in logical_lines(text):
        try:
            outcome = next(iter(pairs_of(line)))
        except ValueError as error:
            outcome = str(error)
        assert re.fullmatch(r"[ab]+|expected Key=Value, found .*", outcome)
