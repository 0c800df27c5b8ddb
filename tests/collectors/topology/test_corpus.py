"""Real machines' descriptions, against the answers that come with them."""

import os
import shutil

import pytest

from agent.node.cpus import parse_cpu_list
from tests.support import shared
from tests.support.skips import needs

COLUMNS = ("sockets", "numa_nodes", "cores", "threads", "gpus", "mics")


def assert_is_right(topology, row):
    expected = {name: int(row[name]) if row[name] else None for name in COLUMNS}
    expected["licenses"] = int(row["licences"]) if row["licences"] else None
    if row["kind"] in ("hwloc-xml", "sysfs"):  # there, 0 is a source without such objects
        expected |= {name: expected[name] or None for name in ("sockets", "cores", "threads")}
    assert {name: topology[name] for name in expected} == expected
    in_layout = [
        cpu for domain in topology["layout"] or () for cpu in parse_cpu_list(domain["cpus"])
    ]
    assert len(set(in_layout)) == len(in_layout) == (topology["threads"] or 0)
    vendors = {gpu["vendor"] for gpu in topology["gpu_devices"] or ()}
    assert topology["gpu_devices"] is None or "+".join(sorted(vendors)) == row["gpu_vendor"]


@pytest.mark.parametrize("row", shared.topology_rows("hwloc-xml", "basil", "windows"))
def test_a_real_machines_file_gives_its_known_counts(cli, row):
    (topology,) = cli("topology", "--json", str(shared.SHARED / "topology" / row["file"])).records
    assert_is_right(topology, row)


@pytest.mark.parametrize("row", shared.topology_rows("sysfs"))
def test_a_real_machines_sysfs_gives_its_known_counts(cli, row, tmp_path):
    unpacked = shared.unpack(shared.SHARED / "topology" / row["file"], tmp_path / "snapshot")
    outcome = cli("topology", "--json", "--root", unpacked / row["top_dir"])
    shutil.rmtree(unpacked)
    assert outcome.err == ""
    assert_is_right(outcome.records[0], row)


@pytest.mark.parametrize(
    "archive", shared.files("nodes/slurm-24.11.5-cgroup-v2-cpu-offline.tar.gz")
)
def test_the_labs_virtio_gpus_count_only_through_the_config(cli, archive, tmp_path):
    snapshot = shared.unpack(archive, tmp_path / "snapshot")
    for source in (["--root", snapshot / "root"], [snapshot / "truth/lstopo.xml"]):
        for config, gpus in {"": 0, "topology: {gpus: {include: ['1af4:1050']}}": 2}.items():
            (topology,) = cli("topology", "--json", *source, config=config).records
            assert (topology["sockets"], topology["threads"], topology["gpus"]) == (2, 23, gpus)


@needs("lstopo-no-graphics")
def test_hwloc_and_sysfs_agree_on_this_machine(cli, monkeypatch):
    monkeypatch.setenv("HWLOC_SYNTHETIC", "package:9 pu:9")  # which must not be heeded
    command = ("topology", "--json", "--root", "/")
    (by_hwloc,) = cli(*command, config="topology: {source: auto}").records
    (by_sysfs,) = cli(*command, config="topology: {source: sysfs}").records
    assert (by_hwloc["source"], by_sysfs["source"]) == ("hwloc", "sysfs")
    assert [by_hwloc[name] for name in COLUMNS] == [by_sysfs[name] for name in COLUMNS]
    assert by_sysfs["threads"] == os.sysconf("SC_NPROCESSORS_ONLN")
