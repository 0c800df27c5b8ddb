import gzip
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.collectors.topology.files import read_topology
from agent.collectors.topology.xml import start_tags
from agent.config.settings import GpuSettings
from tests.support import hwloc
from tests.support.running import parse_lines, pick

MODEL = '<object type="OSDev"><info name="GPUModel" value="H100 [bold]&#155;"/></object>'
CLEAN = hwloc.document(hwloc.pci(inside=MODEL), hwloc.pci("0000:03:00.0", "1a03:2000", "0300"))
ENTITIES = '<!DOCTYPE topology [\n<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]><topology>&b;</topology>'


def read(*chunks):
    return read_topology(iter(chunks), GpuSettings())


def basil(*nodes, protocol="1.4"):
    """Each node is a number of sockets and of GPUs."""
    gpu = '<Accelerator type="GPU" family="Tesla_K20X"/>'
    inside = "".join(f"<Node>{'<Socket/>' * sockets}{gpu * gpus}</Node>" for sockets, gpus in nodes)
    return f'<BasilResponse protocol="{protocol}">{inside}</BasilResponse>'.encode()


def test_each_gpu_is_listed(cli, save):
    (topology,) = cli("topology", "--json", save("node", CLEAN)).records
    assert pick(topology, "sockets", "cores", "threads", "gpus", "licenses") == (2, 2, 4, 1, 1)
    assert topology["gpu_devices"] == [
        {
            "address": "0000:17:00.0",
            "vendor": "nvidia",
            "vendor_id": "10de",
            "device_id": "2330",
            "model": "H100 [bold]\\x9b",
            "numa_node": 1,
        }
    ]
    assert "H100 [bold]\\x9b" in cli("topology", save("node", CLEAN)).out


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        "\n \n" + CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("10de", "10DE"),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
    ids=["bom", "utf-16", "crlf", "blank-lines", "upper-case", "gzip"],
)
def test_a_file_as_people_save_it_is_the_clean_one(cli, save, content):
    clean = cli("topology", "--json", save("node", CLEAN)).records
    assert cli("topology", "--json", save("node", content)).records == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(CLEAN[:400], "is it truncated?", id="truncated"),
        pytest.param(ENTITIES, "line 2, column", id="entities"),
        pytest.param(
            "<topology>" + "<object>" * 100_000, "nested deeper than the limit of 128", id="deep"
        ),
        pytest.param(
            "<topology><!--" + "x" * 3_000_000, "longer than the limit of 1 MiB", id="token"
        ),
        pytest.param(
            gzip.compress(b"<topology>" + b" " * 65 * 2**20, 1, mtime=0),
            "limit of 64 MiB",
            id="bomb",
        ),
        pytest.param(
            "<topology>" + "".join(f"<e{n}/>" for n in range(2000)),
            "over 1,024 different names",
            id="elements",
        ),
        pytest.param(
            "<topology>" + "".join(f'<e a{n}=""/>' for n in range(2000)),
            "over 1,024 different names",
            id="attributes",
        ),
        pytest.param(
            gzip.compress(CLEAN.encode(), mtime=0)[:-30], "damaged or unreadable", id="gzip"
        ),
        pytest.param("<html/>", "line 1: expected <topology>", id="other-xml"),
        pytest.param("warning: x\n" + CLEAN * 100, "line 1: expected XML", id="preamble"),
        pytest.param("", "the file is empty", id="empty"),
        pytest.param("\nsockets:two", "line 2: expected XML, or text such as", id="text"),
        pytest.param("sockets:2,sockets:4", "sockets is given twice", id="twice"),
        pytest.param("\n\n<topology><a></b>", "line 3, column", id="blank-lines"),
        pytest.param("<topology/>", "has no machine", id="hollow"),
        pytest.param(CLEAN.replace("0302 [", "x ["), "line 12: pci_type", id="pci"),
        pytest.param(
            '<?xml version="1.0" encoding="x"?><topology/>', "unknown encoding", id="encoding"
        ),
    ],
)
def test_a_bad_file_is_refused_and_the_others_still_print(cli, save, content, message):
    bad = save("bad", content)
    outcome = cli("topology", "--json", bad, "absent", save("node", CLEAN))
    assert (outcome.status, len(parse_lines(outcome.out))) == (1, 1)
    refusal, absent = outcome.err.splitlines()
    assert refusal.startswith(f"node-agent: {bad}: ")
    assert message in refusal
    assert absent == "node-agent: absent: No such file or directory"


@given(st.integers(1, len(CLEAN) - 2))
def test_a_file_cut_anywhere_never_gives_a_count(length):
    with pytest.raises(ValueError, match="line"):
        read(CLEAN[:length].encode())


@given(st.integers(1, 50))
def test_how_the_bytes_arrive_makes_no_difference(size):
    data = CLEAN.encode()
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    assert read(*chunks) == read(data)


def test_one_large_chunk_as_lstopo_gives_is_never_held_as_tags():
    def peak_bytes(tags):
        data = hwloc.document("<page_type/>" * tags).encode()
        tracemalloc.start()
        try:
            assert sum(tag.name == "page_type" for tag in start_tags([data])) == tags
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(60_000) < 2 * peak_bytes(6_000)


def test_the_limit_on_a_tag_holds_within_one_chunk():
    with pytest.raises(ValueError, match="longer than the limit of 1 MiB"):
        read(hwloc.document(f'<info value="{"x" * 2_000_000}"/>').encode())


def test_a_model_belongs_only_to_the_device_that_it_is_in():
    topology = read(hwloc.document(hwloc.pci(), MODEL).encode())
    assert [gpu.model for gpu in topology.gpu_devices] == [None]


def test_basil_is_licensed_node_by_node():
    topology = read(basil((2, 0), (1, 4), (0, 0), (2, 2), (4, 5)))
    assert (topology.sockets, topology.gpus, topology.licenses) == (9, 11, 7)
    assert {(gpu.vendor, gpu.model) for gpu in topology.gpu_devices} == {("nvidia", "Tesla_K20X")}


@pytest.mark.parametrize(
    ("protocol", "sockets"), [("1.2", 2), ("1.3", None), ("1.10", None), ("", None)]
)
def test_only_an_old_basil_node_has_two_sockets_unless_told(protocol, sockets):
    assert read(basil((0, 0), protocol=protocol)).sockets == sockets
    assert read(basil((1, 0), protocol=protocol)).sockets == 1


@given(
    st.permutations([("sockets", 4), ("fpgas", 9), ("GPUs", 3), ("mics", 2)]),
    st.sampled_from(["", "\ufeff", "Windows:", "\r\n"]),
    st.sampled_from([",", ", ", ",\r\n"]),
)
def test_windows_text_is_read_however_it_is_typed(items, start, comma):
    text = start + comma.join(f"{key}:{count}" for key, count in items) + "\r\n"
    topology = read(text.encode())
    assert (topology.sockets, topology.gpus, topology.mics, topology.licenses) == (4, 3, 2, 3)


def test_what_windows_text_leaves_out_is_unknown():
    topology = read(b"sockets:2")
    assert (topology.sockets, topology.gpus, topology.licenses) == (2, None, None)
