import pytest

from tests.support.gpus import GpuTracking, nvidia_node
from tests.support.nodes import Node


@pytest.fixture
def node(request, tmp_path):
    return Node(tmp_path / "root", cgroup=getattr(request, "param", "v2"))


@pytest.fixture
def nvidia(node, monkeypatch):
    """Gives the node so many GPUs, and returns their scenario."""

    def nvidia(count, **options):
        scenario = nvidia_node(node, count, **options)
        monkeypatch.setenv("FAKE_NVML", str(scenario.path))
        return scenario

    return nvidia


@pytest.fixture
def watch(node, track, nvml_library):
    """Starts to track the node, and to read its GPUs in this process."""
    started = []

    def watch(*, vendor="nvidia", remembering=None, **options):
        tracking = track(node, tick=False)
        devices = node.path / "sys/bus/pci/devices"
        addresses = {vendor: tuple(sorted(path.name for path in devices.iterdir()))}
        started.append(GpuTracking(tracking, node, addresses, nvml_library, **options))
        if remembering:  # the agent that ran until 100 s ago
            tracking.now = remembering.tracking.now + 100
            tracking.tracker.remember(remembering.tracking.last_records())
        tracking.tick()
        return started[-1]

    yield watch
    for each in started:
        each.stop()


@pytest.fixture
def gpu_config(nvml_library):
    def gpu_config(**settings):
        settings = {"nvml_library": nvml_library, "interval": 0.1} | settings
        return f"gpus: {{{', '.join(f'{key}: {value}' for key, value in settings.items())}}}"

    return gpu_config
