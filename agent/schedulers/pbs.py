"""OpenPBS and PBS Professional, with the cgroups hook. A job has no steps."""

from agent.cgroups.layout import Layout, one
from agent.schedulers.scheduler import Scheduler

SCHEDULER = Scheduler(
    name="pbs",
    layouts=(
        Layout(
            shown="pbs_jobs.service/job*",
            parts=(
                one(r".+\.service"),
                one(r"jobid|jobs"),
                one(r"(?!.*\.orphan$)(?P<job>[0-9].*)"),  # an orphan is about to be removed
            ),
            home_depth=2,
        ),
    ),
)
