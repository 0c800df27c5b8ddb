"""LSF's running jobs, which have no steps. Its accounting of finished jobs is in `agent.lsf`."""

from agent.cgroups.layout import Layout, one
from agent.schedulers.scheduler import Scheduler, array_id_in_brackets

SCHEDULER = Scheduler(
    name="lsf",
    layouts=(
        Layout(
            shown="lsf/*/job.*",
            parts=(
                one("lsf"),
                one(r"(?P<cluster>.+)"),
                one(r"job\.(?P<job>[0-9]+(?:\[[0-9]+\])?)(?:\..+)?"),
            ),
            home_depth=1,
        ),
    ),
    array_id=array_id_in_brackets,
)
