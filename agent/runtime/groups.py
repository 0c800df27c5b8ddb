"""This machine's groups, from a directory service that may block."""

import grp


def group_id(group: str) -> int | None:
    """The number of a group of this machine, given by name or number."""
    try:
        return int(group) if group.isdecimal() else grp.getgrnam(group).gr_gid
    except (KeyError, OSError):
        return None
