"""Builds the stand-in for NVIDIA's library, and writes its scenarios. The lab uses this too."""

import fcntl
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

GIB = 1024**3
ADDRESSES = [f"0000:{bus}:00.0" for bus in ("17", "31", "65", "b1", "ca", "cb", "e3", "e4")]


def build(directory):
    include = distribution("nvidia-nvml-dev-cu12").locate_file("nvidia/nvml_dev/include")
    library, source = Path(directory, "libnvidia-ml.so.1"), Path(__file__).parents[1]
    flags = ["-O2", "-Wall", "-Werror", "-shared", "-fPIC", "-pthread", f"-I{include}"]
    subprocess.run(
        ["cc", *flags, source / "collectors/gpus/fake_nvml.c", "-o", library], check=True
    )
    return library


class Scenario:
    """Idle GPUs of 80 GiB, whose UUIDs are GPU-0 and so on. Lines that are set come first."""

    def __init__(self, path, count, minors=None, addresses=ADDRESSES):
        self.path = Path(path)
        self.env = {"FAKE_NVML": str(path)}
        self._base = ["sys init 0", f"sys count {count}", "sys driver 580.65.06"]
        for index in range(count):
            self._base += (
                f"{index} {line}"
                for line in (
                    f"uuid GPU-{index}",
                    f"pci {addresses[index]}",
                    f"minor {minors[index] if minors else index}",
                    "name NVIDIA A100 80GB PCIe",
                    f"memory {80 * GIB} {GIB // 2} 0",
                    "busy 0 0",
                    "power 60000",
                )
            )
        self.set()

    def set(self, *lines):
        """In place of those that were set before."""
        new = self.path.with_suffix(".new")
        new.write_text("\n".join([*lines, *self._base, ""]))
        new.rename(self.path)


def is_open(device):
    """Whether the library has open the file of its line `sys device`."""
    with open(device, "rb", buffering=0) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def working(gpu, processes):
    """The lines of a GPU with these processes: by pid, the percentage and the bytes of each."""
    lines = [f"{gpu} busy {sum(percent for percent, _ in processes.values())} 0"]
    for pid, (percent, memory) in processes.items():
        lines += [f"{gpu} proc {pid} {memory}", f"{gpu} proc_busy {pid} 0 {percent}"]
    return lines


def instances(gpu, by_slot):
    """The lines of a GPU with these MIG instances. The UUID of instance 5 of GPU 0 is MIG-0-5."""
    lines = [f"{gpu} mig 1", f"{gpu} mig_max 7", f"{gpu} busy !3", f"{gpu} proc !4"]
    for slot, instance in by_slot.items():
        own = (f"uuid MIG-{gpu}-{instance}", f"gi {instance}", f"memory {10 * GIB} 0 0")
        lines += (f"{100 * (gpu + 1) + slot} {line}" for line in own)
    return lines


if __name__ == "__main__":
    build(sys.argv[1])
