"""Torque. A job has no steps."""

from agent.cgroups.layout import Layout, one
from agent.schedulers.scheduler import Scheduler, array_id_in_brackets

SCHEDULER = Scheduler(
    name="torque",
    layouts=(
        Layout(shown="torque/*", parts=(one("torque"), one(r"(?P<job>[0-9].*)")), home_depth=1),
    ),
    array_id=array_id_in_brackets,
)
