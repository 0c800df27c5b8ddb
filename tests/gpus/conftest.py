import pytest

from tests.support.gpus import GpuTracking, nvidia_node


@pytest.fixture
def nvidia(node, monkeypatch):
    """Gives the node so many GPUs, and returns their scenario."""

    def nvidia(count, *, on=node, **options):
        scenario = nvidia_node(on, count, **options)
        monkeypatch.setenv("FAKE_NVML", str(scenario.path))
        return scenario

    return nvidia


@pytest.fixture
def watch(node, track, nvml_library):
    """Starts to track the node, and to read its GPUs in this process."""
    started = []

    def watch(*, on=node, vendor="nvidia", **options):
        devices = on.path / "sys/bus/pci/devices"
        addresses = {vendor: tuple(sorted(path.name for path in devices.iterdir()))}
        started.append(GpuTracking(track(on), on, addresses, nvml_library, **options))
        return started[-1]

    yield watch
    for each in started:
        each.stop()
