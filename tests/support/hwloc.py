"""Small hwloc documents."""


def pci(address="0000:17:00.0", pci_id="10de:2330", class_id="0302", inside=""):
    pci_type = f"{class_id} [{pci_id}] [0000:0000] a1"
    return f'<object type="PCIDev" pci_busid="{address}" pci_type="{pci_type}">{inside}</object>'


def gpus(count):
    return [pci(f"0000:0{slot}:00.0") for slot in range(count)]


def thread(number):
    return f'<object type="PU" os_index="{number}"/>'


def document(*devices, sockets=2):
    """Sockets of one core and two threads, each a NUMA node. The devices are on the last."""
    sets = [
        f'os_index="{n}" nodeset="{1 << n:#x}" cpuset="{3 << 2 * n:#x}"' for n in range(sockets)
    ]
    packages = "".join(
        f'<object type="Package" {sets[n]}>\n<object type="NUMANode" {sets[n]}/>\n'
        f'<object type="Core">{thread(2 * n)}{thread(2 * n + 1)}</object>\n'
        f"{''.join(devices) if n == sockets - 1 else ''}</object>\n"
        for n in range(sockets)
    )
    return (
        '<?xml version="1.0"?>\n<!DOCTYPE topology SYSTEM "hwloc2.dtd">\n<topology version="2.0">\n'
        f'<object type="Machine">\n{packages}</object>\n</topology>\n'
    )
