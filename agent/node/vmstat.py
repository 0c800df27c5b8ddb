"""The one line of `/proc/vmstat` that the agent needs."""

import re

from agent.node.root import Root

_OOM_KILLS = re.compile(r"^oom_kill ([0-9]{1,20})\s*$", re.MULTILINE)


def parse_oom_kills(text: str) -> int | None:
    """Those of every cgroup too. None before Linux 4.13."""
    return int(match[1]) if (match := _OOM_KILLS.search(text)) else None


def oom_kills(root: Root) -> int | None:
    return root.poll("proc/vmstat", parse_oom_kills)
