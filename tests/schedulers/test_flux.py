import pytest

from tests.support.nodes import MIB
from tests.support.running import pick


def unit(name, uid=900):
    return f"user.slice/user-{uid}.slice/user@{uid}.service/app.slice/{name}.service"


@pytest.mark.parametrize("typed", ["fdLA6E5D", "ƒdLA6E5D"])
def test_a_job_has_its_id_cpus_and_memory(node, cli, typed):
    node.cgroup_at(unit("shell-0-fdLA6E5D"), cpus="0-1", mem_mb=391, pid=node.process(900))
    (job,) = cli("jobs", "--json", "--job", typed, "--root", node).records
    figures = ("scheduler", "job", "uid", "cpus", "mem_allocated_bytes")
    assert pick(job, *figures) == ("flux", "fdLA6E5D", "900", 2, 391 * MIB)
    assert cli("status", "--json", "--root", node).records[0]["schedulers"] == ["flux"]


def test_a_guests_job_is_not_the_imps(node, track):
    agent, imp = track(node), node.process(900, "flux-imp")
    job = node.cgroup_at(unit("imp-shell-3-fdLA6E5D"), pid=imp)
    agent.wait(0.3)
    job.set(pid=f"{imp}\n{node.process(1001, 'flux-shell')}")
    agent.wait(0.3)
    assert agent.lines("job_started")[0]["user"] == "alice"


def test_a_user_cannot_pass_a_unit_of_their_own_off_as_a_job(node, steps_of):
    node.cgroup_at(unit("shell-0-fdLA6E5D", uid=1001))
    node.cgroup_at(unit("dbus"))
    assert steps_of(node) == {}
    pattern = unit("*shell-*-{job}", uid=1001)
    assert list(steps_of(node, f"steps: {{patterns: ['{pattern}']}}")) == ["fdLA6E5D"]
