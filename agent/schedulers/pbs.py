"""OpenPBS and PBS Professional, with the cgroups hook. A job has no steps."""

import re
from collections.abc import Mapping

from agent.cgroups.files import CPU_WEIGHT, LIMITS, Limits
from agent.cgroups.layout import Layout, one
from agent.node.root import Root
from agent.schedulers.scheduler import (
    Checks,
    Scheduler,
    Service,
    Slot,
    StepKind,
    array_id_in_brackets,
)

_JOB = r"(?!.*\.orphan(?:\.slice)?$)(?P<job>[0-9].*)"  # an orphan is about to be removed
_CONFIG = "etc/pbs.conf"
_SHARES_PER_CPU = 1000
_DEFAULT_SHARES = 1024


def _unescaped(name: str) -> str:
    """Release 19 escapes an id as systemd does, with ``\\x5b`` for a bracket."""
    return re.sub(r"\\x([2-6][0-9a-f]|7[0-9a-e])", lambda code: chr(int(code[1], 16)), name)


def _millicpus(limits: Limits, slot: Slot) -> int | None:
    """The request, by the hook's `cpu` shares. The quota has a margin, and so is not used."""
    shares = limits.cpu_shares or 0
    return shares if shares >= _SHARES_PER_CPU and shares != _DEFAULT_SHARES else None


def _read_files(root: Root) -> Mapping[str, str]:
    if re.search(r"(?m)^\s*PBS_START_MOM\s*=\s*1\s*$", root.if_readable(_CONFIG, str) or ""):
        return {_CONFIG: "PBS_START_MOM=1\n"}
    return {}


SCHEDULER = Scheduler(
    name="pbs",
    layouts=(
        Layout(
            shown="pbs_jobs.service/job*",
            parts=(one(r".+\.service"), one(r"jobid|jobs"), one(_JOB)),
            home_depth=2,
        ),
        Layout(
            shown="pbspro.slice/pbspro-*.slice",
            parts=(one(r"pbs\w*\.slice"), one(rf"pbs\w*-{_JOB}\.slice")),
            home_depth=1,
        ),
        Layout(shown="pbspro/*", parts=(one("pbspro"), one(_JOB)), home_depth=1),
    ),
    read_id=_unescaped,
    array_id=array_id_in_brackets,
    # The hook makes the cgroups, then writes the limits, and the first task comes seconds later.
    step_kind=lambda step: StepKind(first_task_seconds=10),
    limits={**LIMITS, **CPU_WEIGHT},
    millicpus=_millicpus,
    suspends_by_signal=True,
    checks=Checks(
        read_files=_read_files,
        service=Service(
            cgroups=("system.slice/pbs.service",),
            config=_CONFIG,
            found="PBS is on this node, but its cgroups hook is off",
            fix="qmgr -c 'set hook pbs_cgroups enabled = true'",
            fix_on_v2="OpenPBS's hook does not work on cgroup v2, and would hold each job: boot "
            "with systemd.unified_cgroup_hierarchy=0, and then enable the hook pbs_cgroups",
        ),
        accounting_fix=dict.fromkeys(("v1", "v2"), "enable cpuacct and memory in PBS's hook"),
    ),
)
