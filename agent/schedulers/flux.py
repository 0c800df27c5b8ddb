"""Flux under sdexec, where each job is a unit of the `flux` user's own systemd. It has no steps."""

from agent.cgroups.layout import Layout, one
from agent.node.recording import Excerpt
from agent.schedulers.scheduler import Checks, Scheduler, Service

# Anyone can give a unit of their own such a name, so only those of a system account are believed.
_SYSTEM_UID = r"[1-9][0-9]{0,2}"

SCHEDULER = Scheduler(
    name="flux",
    layouts=(
        Layout(
            shown="user.slice/**/shell-*.service",
            parts=(
                one(r"user\.slice"),
                one(rf"user-{_SYSTEM_UID}\.slice"),
                one(r"user@[0-9]+\.service"),
                one(r"app\.slice"),
                one(r"(?:imp-)?shell-[0-9]+-(?P<job>f[1-9A-HJ-NP-Za-km-z]{1,11})\.service"),
            ),
            only_on="v2",
        ),
    ),
    # The IMP starts another user's job. systemd names a child in brackets until it has run exec.
    helpers=r"flux-imp|\(.*\)|systemd.*",
    checks=Checks(
        service=Service(
            cgroups=("system.slice/flux.service",),
            found="Flux runs, and has no job in a cgroup",
            fix='none if no job is running; or else exec.service = "sdexec" in its config, '
            "and a pattern in steps.patterns if the uid of flux is 1000 or more",
        ),
    ),
    excerpts=(Excerpt("proc/[0-9]+/status", rb"^Name:[ \t]*flux-imp$"),),
)
