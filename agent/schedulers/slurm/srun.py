"""Which resources the sruns of a batch script ask for by themselves.

Slurm refuses a step that asks for more than its job has, so advice must not take a job below that.
Of a command line, only the names of these options are kept.
"""

import re
from collections.abc import Iterator, Sequence

from agent.cgroups.reader import Cgroup
from agent.cgroups.tasks import pids_by_directory
from agent.node import processes

MAX_PROCESSES = 1024

# Each option that names an amount, and the one that it is reported as.
_KINDS = {
    **dict.fromkeys(("c", "cpus-per-task", "cpus-per-gpu", "tres-per-task"), "--cpus-per-task"),
    "mem": "--mem",
    **dict.fromkeys(("mem-per-cpu", "mem-per-gpu"), "--mem-per-cpu"),
    **dict.fromkeys(("G", "gres", "gpus", "gpus-per-node", "gpus-per-socket"), "--gpus"),
    "gpus-per-task": "--gpus",
}
_WITHOUT_VALUE = "EHhlOQsuVvXZ"


def options_in(script: Cgroup) -> tuple[str, ...] | None:
    """Those of all the sruns that now run in the script's cgroup. None if any may be unseen."""
    pids = [pid for group in pids_by_directory(script).values() for pid in group]
    found = {pid: processes.process(script.root, pid) for pid in pids[:MAX_PROCESSES]}
    if len(pids) > MAX_PROCESSES or not any(found.values()):
        return None
    sruns = (pid for pid, process in found.items() if process and process.name == "srun")
    lines = (processes.arguments(script.root, pid) or () for pid in sruns)
    return tuple(sorted({kind for line in lines for kind in kinds_in(line)}))


def kinds_in(arguments: Sequence[str]) -> set[str]:
    kinds: set[str] = set()
    for name, value in _options(arguments):
        if (name, value) in (("mem", "0"), ("gres", "none")):  # all of the job's, and none of it
            continue
        if name in _KINDS:
            kinds.add(_KINDS[name])
        elif len(name) > 2:  # srun takes any abbreviation that is unambiguous
            kinds.update(kind for option, kind in _KINDS.items() if option.startswith(name))
        if name.startswith("cpu") and re.search("map_|mask_", value):  # it names the very CPUs
            kinds.add(_KINDS["c"])
    return kinds


def _options(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Up to the program's name. A word after an option with no value of its own may be that."""
    may_be_value = False
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if word.startswith("--"):
            name, has_value, value = word[2:].partition("=")
            may_be_value = not has_value
        elif word.startswith("-"):
            letters = word[1:].lstrip(_WITHOUT_VALUE)
            name, value, may_be_value = letters[:1], letters[1:], len(letters) == 1
        elif may_be_value or word == ":":  # which begins the next component of a step
            may_be_value = False
            continue
        else:
            return
        yield name, following if may_be_value else value
