"""The node's traffic, from each kind of source."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.collectors.interface import Context
from agent.collectors.io import ethernet, lustre, nfs
from agent.collectors.io.collector import SOURCES
from agent.collectors.io.traffic import Traffic
from agent.node.root import Root
from tests.support import meters, shared
from tests.support.meters import Metering, nfs_mount
from tests.support.nodes import MIB

CAPTURES = shared.cases(lambda: [shared.SHARED / "meters"], lambda path: "captures")
COUNTS = st.integers(0, 10**17)


@pytest.fixture
def metering(track, node):
    return lambda: Metering(track(node, tick=False))


def rates(agent):
    return {(each["kind"], each["name"]): tuple(each.values())[2:] for each in agent.node["io"]}


def test_nfs_counts_what_went_to_the_server(node, metering):
    meters.nfs(node, nfs_mount("/my\\040data", read=5))
    agent = metering()
    assert rates(agent) == {("nfs", "/my data"): (None,) * 4}
    meters.nfs(node, nfs_mount("/my\\040data", None, 3005, 60, 900, 4500, kinds=3))
    assert rates(agent.tick()) == {("nfs", "/my data"): (100, 2, 30, 0.005)}
    assert rates(agent.tick()) == {("nfs", "/my data"): (0, 0, 0, None)}


def test_mounts_that_share_a_superblock_count_once(node, metering):
    devices = {"/home/alice": 52, "/home/bob": 52, "/apps": 53, "/mnt/apps": 53, "/data": 54}
    lines = (f"9 1 0:{n} / {at} rw shared:7 - nfs4 fs:{at} rw" for at, n in devices.items())
    node.write("proc/self/mountinfo", "\n".join(lines))
    meters.nfs(node, *map(nfs_mount, devices))
    agent = metering()
    meters.nfs(node, *(nfs_mount(point, read=300) for point in devices))
    assert {name: own[0] for (_, name), own in rates(agent.tick()).items()} == {
        "/home": 10,
        "/apps": 10,
        "/data": 10,
    }


def test_automounts_go_by_their_automounters_directory_and_so_name_no_user(node, metering):
    devices = {"/home/alice": 52, "/home/bob": 53}
    lines = (f"9 8 0:{n} / {at} rw shared:7 - nfs4 fs:{at} rw" for at, n in devices.items())
    node.write(
        "proc/self/mountinfo", "\n".join(["8 1 0:40 / /home rw - autofs auto.home rw", *lines])
    )
    meters.nfs(node, *map(nfs_mount, devices))
    agent = metering()
    meters.nfs(node, *(nfs_mount(point, read=300) for point in devices))
    assert rates(agent.tick()) == {("nfs", "/home"): (20, 0, 0, None)}


def test_an_automount_may_come_late_and_begin_again_from_zero(node, metering):
    meters.nfs(node)
    agent = metering()
    assert agent.node["io"] is None
    node.write("proc/fs/nfsfs/servers", "")
    meters.nfs(node, nfs_mount("/a", read=9000, calls=5))
    agent.tick()
    meters.nfs(node, nfs_mount("/a", read=10, calls=50))
    assert rates(agent.tick()) == {("nfs", "/a"): (None,) * 4}


def test_a_thousand_mounts_are_read_and_the_busiest_are_listed(node, metering):
    meters.nfs(node, *(nfs_mount(f"/m{number}") for number in range(1000)))
    assert (node.path / nfs.MOUNTSTATS).stat().st_size > 2 * MIB
    agent = metering()
    meters.nfs(node, *(nfs_mount(f"/m{number}", calls=1000 - number) for number in range(1000)))
    assert {name for _, name in rates(agent.tick())} == {f"/m{number}" for number in range(64)}


def test_a_mounts_name_stays_text(node, metering):
    meters.nfs(node, nfs_mount("/a\\012device\x1b[2J\\134012"))
    assert [*rates(metering())] == [("nfs", "/a\\ndevice\\x1b[2J\\012")]


@pytest.mark.parametrize("place", [lustre.PROC, lustre.DEBUGFS, None])
def test_lustre_has_bytes_only_where_they_can_be_read(node, metering, place):
    meters.lustre(node, "my-fs", (0, 0), place and (0, 30), place)
    agent = metering()
    meters.lustre(node, "my-fs", (600, 300), place and (3000, 90), place)
    moved = (100, 2) if place else (None, None)
    assert rates(agent.tick()) == {("lustre", "my-fs"): (*moved, 30, None)}


def test_infiniband_counts_in_words_and_a_full_counter_is_no_figure(node, metering):
    meters.infiniband(node, 30, 2**32 - 1), meters.infiniband(node, 0, 0, "unused")
    meters.infiniband(node, "N/A (no PMA)", "N/A (no PMA)", "i40iw0")
    agent = metering()
    meters.infiniband(node, 330, 2**32 - 1)
    assert rates(agent.tick()) == {("infiniband", "mlx5_0/1"): (40, None, None, None)}
    assert agent.tracking.sources.failures == {}


def test_only_ethernet_cards_count(node, metering):
    names = ("lo", "bond0", "vlan7", "enclave0", "ib0", "eth0")
    meters.interfaces(node, **dict.fromkeys(names, (1, 1)), eth1=(0, 0))
    agent = metering()
    meters.interfaces(node, **dict.fromkeys(names, (3 * 10**12 + 1, 61)), eth1=(0, 0))
    assert rates(agent.tick()) == {("ethernet", "eth0"): (10**11, 2, None, None)}


def test_a_source_that_fails_costs_only_its_own_figures(node, metering):
    meters.everything(node, 1, mounts=1)
    agent = metering()
    meters.everything(node, 2, mounts=1)
    (node.path / nfs.MOUNTSTATS).unlink()
    assert {kind for kind, _ in rates(agent.tick())} == {"lustre", "infiniband", "ethernet"}
    assert [*agent.tracking.sources.failures] == ["nfs"]


@pytest.mark.parametrize("captures", CAPTURES)
def test_the_captures(node, captures):
    for name in ("procfs", "node_exporter", "lustre_exporter"):
        shutil.copytree(
            captures / name, node.path, dirs_exist_ok=True, copy_function=shutil.copyfile
        )
    (node.path / "proc/10").rename(node.path / "proc/self")
    found = {
        own.name: (own.read_bytes, own.write_bytes, own.operations)
        for source in (kind(Context(Root(str(node.path)), None, None, False)) for kind in SOURCES)
        if source.find()
        for own in source.read().values()
    }
    assert found == {
        "/mnt/nfs": (1210214218, 0, 1298),
        "lustrefs": (4194304, 93813797294080, 481),
        "mlx5_0/1": (4 * 18126345378, 4 * 2880761508848, None),
        "eth0": (874354587, 563352563, None),
    }
    of_2_14 = (captures / "lustrefs-exporter/llite_client.txt").read_text().rpartition("=\n")[2]
    assert lustre.parse_bytes(of_2_14) == (0, 0)


@given(COUNTS, COUNTS, st.integers(1, 10**15), COUNTS, st.booleans())
def test_any_counters_of_nfs(read, written, calls, milliseconds, has_errors_column):
    text = nfs_mount("/a", None, read, written, calls, milliseconds)
    text = text if has_errors_column else text.replace(" 0\n", "\n")
    ((mount, own),) = nfs.parse_mountstats(
        f"device x mounted on / with fstype ext4\n{text}"
    ).items()
    assert nfs.parse_traffic(mount.point, own) == Traffic("/a", read, written, calls, milliseconds)


@given(st.dictionaries(st.from_regex(r"[\w.-]{1,15}", fullmatch=True), st.tuples(COUNTS, COUNTS)))
def test_any_counters_of_interfaces(counters):
    lines = (f"{name:>6}:{a:>8} 1 2 3 4 5 6 7 {b:>8} 1 2 3" for name, (a, b) in counters.items())
    assert ethernet.parse_counters("\n".join(lines)) == counters
