import asyncio

from msgspec.structs import replace

from agent.config import Config
from agent.daemon.http.routes import Routes
from agent.monitor.monitor import Monitor
from agent.records import Viewer


def test_why_steps_may_be_missing_names_a_cgroup_only_to_those_who_see_every_step(node):
    async def sample():
        monitor = Monitor(Config(root=str(node.path)))
        await monitor.once()
        return monitor.snapshot()

    def problem_for(*, sees_all):
        viewer = Viewer("1001", sees_all, is_rate_limited=False)
        return Routes(lambda: failing).answer("/v1/steps", viewer).body["problem"]

    error, snapshot = "/slurm/uid_1002/job_8: Permission denied", asyncio.run(sample())
    failing = replace(
        snapshot,
        failures={"cgroup /slurm/uid_1002/job_8": error},
        coverage=replace(snapshot.coverage, error=error),
    )
    assert problem_for(sees_all=True) == error
    assert problem_for(sees_all=False).startswith("a source is failing;")
