import asyncio

import pytest
from msgspec.structs import replace

from agent.config import Config
from agent.daemon.http.routes import Routes
from agent.monitor.monitor import Monitor
from agent.records import Viewer

ERROR = "/slurm/uid_1002/job_8: Permission denied"
FAILURES = {"cgroup /slurm/uid_1002/job_8": ERROR, "controller": "job 8", "pci": "gone"}


@pytest.fixture
def ask(node):
    async def sample():
        monitor = Monitor(Config(root=str(node.path)))
        await monitor.once()
        return monitor.snapshot()

    snapshot = asyncio.run(sample())

    def ask(route, *, sees_all, failures=FAILURES, error=ERROR):
        coverage = replace(snapshot.coverage, error=error)
        failing = replace(snapshot, failures=failures, coverage=coverage)
        viewer = Viewer("1001", sees_all, is_rate_limited=False)
        return asyncio.run(Routes(lambda: failing).answer(route, viewer)).body

    return ask


@pytest.mark.parametrize("failures", [FAILURES, {}], ids=["with its source", "alone"])
def test_why_steps_may_be_missing_names_a_cgroup_only_to_those_who_see_every_step(ask, failures):
    assert ask("/v1/steps", sees_all=True, failures=failures)["problem"] == ERROR
    shown = ask("/v1/steps", sees_all=False, failures=failures)["problem"]
    assert shown.startswith("a source is failing;")


def test_everyone_learns_why_no_cgroup_can_be_read(ask):
    error = "/sys/fs/cgroup: Permission denied"
    answer = ask("/v1/jobs", sees_all=False, failures={"cgroups": error}, error=error)
    assert answer["problem"] == error


def test_a_user_learns_that_the_controller_fails_but_not_for_which_job(ask):
    assert ask("/v1/status", sees_all=True)["failed_sources"]["controller"] == "job 8"
    shown = ask("/v1/status", sees_all=False)["failed_sources"]
    assert (list(shown), shown["pci"]) == (["controller", "pci"], "gone")
    assert shown["controller"].startswith("a source is failing;")
