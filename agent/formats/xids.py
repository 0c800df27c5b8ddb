"""What the error numbers of NVIDIA's driver mean."""

# Those for which NVIDIA's Xid catalog prescribes a reset or a reboot, and 48 and 74, for which it
# has a workflow. Xids 144 to 150 need a reset only at times, and the recovery action then says so.
HARDWARE_XIDS = {
    46: "a timeout that stopped it",
    48: "a double-bit memory error",
    62: "a halted microcontroller",
    64: "a failure to remap or retire memory",
    74: "an NVLink error",
    79: "it has fallen off the bus",
    95: "an uncontained memory error",
    109: "a timeout in a context switch",
    110: "a security fault",
    119: "its firmware did not answer",
    120: "an error in its firmware",
    136: "an NVLink that failed to train",
    140: "an unrecovered memory error",
    143: "an error in its initialization",
    155: "an NVLink error that its software found",
    156: "a part of it is to be retired",
    158: "a fatal timeout",
}
# These never fail the node. If one of them needs a reset, the driver's recovery action says so.
OTHER_XIDS = {
    13: "the application's: an illegal instruction or address",
    31: "the application's: an illegal memory access",
    43: "the application's: a fault stopped its work",
    45: "the clean-up after an application was ended",
    63: "a row or page of memory is to be remapped or retired",
    68: "the application's: an error in the video decoder",
    92: "a high rate of corrected memory errors",
    94: "a contained memory error, which costs only the application",
    154: "the driver has a new recovery action",
}


def is_hardware(xid: int | None) -> bool:
    return xid is None or xid in HARDWARE_XIDS


def meaning(xid: int | None) -> str:
    if xid is None:
        return "the driver says that it is unavailable"
    known = HARDWARE_XIDS.get(xid) or OTHER_XIDS.get(xid)
    return f"Xid {xid} ({known})" if known else f"Xid {xid}"
