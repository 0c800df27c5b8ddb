"""Compares the times of day of records between which the node's clock may have jumped.

Each record gives all its times by the clock as it then stood, `boot_time` among them.
"""

MIN_JUMP_SECONDS = 1.0  # a smaller difference may be only a delay between reading two clocks


def jump_between(earlier_boot_time: float | None, boot_time: float | None) -> float:
    """What to add to a time of the first record, to give it by the clock of the second."""
    if earlier_boot_time is None or boot_time is None:
        return 0.0
    jump = boot_time - earlier_boot_time
    return jump if abs(jump) >= MIN_JUMP_SECONDS else 0.0
