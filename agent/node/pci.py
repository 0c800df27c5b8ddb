"""What sysfs says of a PCI device, whether or not its driver answers."""

from agent.errors import SourceError
from agent.node.root import Root

PCI_DEVICES = "sys/bus/pci/devices"
_DRIVERS = "sys/bus/pci/drivers"
_HEADER_BYTES = 64  # of its configuration space, which is all that a user may read


def has_driver(root: Root, driver: str) -> bool:
    """Whether the driver is loaded."""
    try:
        return root.identity(f"{_DRIVERS}/{driver}") is not None
    except SourceError:
        return False


def is_bound_to(root: Root, address: str, driver: str) -> bool:
    try:
        bound = root.identity(f"{PCI_DEVICES}/{address}/driver")
        return bound is not None and bound == root.identity(f"{_DRIVERS}/{driver}")
    except SourceError:
        return False


def is_off_the_bus(root: Root, address: str) -> bool:
    """A device that does not answer reads as all ones, but so can one that sleeps."""
    directory = f"{PCI_DEVICES}/{address}"
    try:
        if root.optional(f"{directory}/power/runtime_status", str.strip) == "suspended":
            return False
        return root.content(f"{directory}/config", head=True).startswith(b"\xff" * _HEADER_BYTES)
    except SourceError:
        return False


def in_pci_order(address: str | None) -> tuple[int, str]:
    """A key to sort by. A domain has four digits or more."""
    return len(address or ""), address or ""
