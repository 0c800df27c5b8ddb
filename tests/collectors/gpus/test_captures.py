"""Other projects' captures of real GPUs. None has a running process."""

import gzip
import shutil
from collections import Counter
from xml.etree import ElementTree

import pytest

from agent.collectors.gpus.driver import kfd
from agent.node.root import Root
from tests.support import shared
from tests.support.gpus import KFD
from tests.support.nodes import MIB
from tests.support.running import pick


def memory_of(element):
    texts = (element.findtext(f"fb_memory_usage/{name}") for name in ("total", "reserved", "used"))
    return [int(text.split()[0]) * MIB if text and text[0].isdigit() else 0 for text in texts]


def scenario_of(index, gpu):
    """What NVML must have said, for nvidia-smi to print this."""
    yield f"{index} pci {gpu.get('id')}"
    yield f"{index} memory {' '.join(map(str, memory_of(gpu)))}"
    for key, tag in (("uuid", "uuid"), ("name", "product_name"), ("minor", "minor_number")):
        yield f"{index} {key} {gpu.findtext(tag)}"
    if gpu.findtext("mig_mode/current_mig") == "Enabled":
        yield from (f"{index} mig 1", f"{index} mig_max 7")
    for part in gpu.iter("mig_device"):
        subject = 100 * (index + 1) + int(part.findtext("index"))
        yield f"{subject} uuid MIG-{subject}"
        yield f"{subject} gi {part.findtext('gpu_instance_id')}"
        yield f"{subject} memory {' '.join(map(str, memory_of(part)))}"


@pytest.mark.parametrize("capture", shared.files("gpus/captures/nvidia/*.xml.gz"))
def test_nvidias_gpus_are_as_nvidia_smi_has_them_and_match_the_bus(nvidia, watch, capture):
    gpus = ElementTree.fromstring(gzip.decompress(capture.read_bytes())).findall("gpu")
    on_bus = [gpu.get("id")[4:].lower() for gpu in gpus]
    lines = (line for index, gpu in enumerate(gpus) for line in scenario_of(index, gpu))
    nvidia(len(gpus), addresses=on_bus).set(*lines)
    expected = [
        (address, instance and int(instance), *memory_of(part)[::2], True)
        for address, gpu in zip(on_bus, gpus, strict=True)
        for part in (gpu, *gpu.iter("mig_device"))
        for instance in [part.findtext("gpu_instance_id")]
    ]
    fields = ("address", "instance", "mem_total_bytes", "mem_used_bytes", "healthy")
    assert [pick(gpu, *fields) for gpu in watch().read().tick().gpus] == expected


@pytest.mark.parametrize("capture", shared.files("gpus/captures/amd/kfd-*.tar.gz"))
def test_kfds_nodes_are_grouped_by_gpu(node, tmp_path, capture):
    (nodes,) = shared.unpack(capture, tmp_path / "capture").rglob("nodes")
    shutil.copytree(nodes, node.path / KFD / "topology/nodes")
    found = kfd.read_nodes(Root(str(node.path)), ())
    partitions = Counter(each.address for each in found)
    count = next(
        n for model, n in (("mi210", 8), ("mi308", 32), ("mi300", 63)) if model in capture.name
    )
    assert (len(partitions), len({each[:2] for each in found})) == (8, count)
    assert len({each.minor for each in found}) == count
    assert all(address.endswith(":00.0") for address in partitions)


@pytest.mark.parametrize("capture", shared.files("gpus/captures/amd/amdgpu-*.tar.gz"))
def test_a_real_amd_gpus_files(node, watch, tmp_path, capture):
    device = shared.unpack(capture, tmp_path / "capture") / "sys/class/drm/card0/device"
    shutil.copytree(device, node.path / "sys/bus/pci/devices/0000:09:00.0")
    (gpu,) = watch(vendor="amd").read().tick().gpus
    fields = ("busy_percent", "mem_used_bytes", "model", "uuid", "healthy")
    assert pick(gpu, *fields) == (4.0, 1490378752, None, "0123456789abcdef", True)
