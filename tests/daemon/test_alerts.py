from agent.advice.rules import AdviceSettings
from agent.daemon.alerts import Alerts
from agent.jobs.snapshot import JobsSnapshot, SampledJob
from agent.records import Viewer
from tests.support.nodes import GIB
from tests.support.records import HOUR, record


def check(alerts, now, **figures):
    jobs = JobsSnapshot(jobs=(SampledJob(record("job_sample", **figures), None),))
    return list(alerts.check(jobs, AdviceSettings(), now))


def test_a_finding_gets_one_line_until_it_has_been_absent_for_a_while():
    alerts, states = Alerts(lambda key: ()), [0, 1, 1, 1, 0, 1, *[0] * 10, 1, 1]
    lines = [check(alerts, 60 * n, idle_seconds=HOUR / 2 * hangs) for n, hangs in enumerate(states)]
    assert [n for n, found in enumerate(lines) if found] == [1, 16]
    ((line,),) = lines[1:2]
    assert (line.rule, line.level, line.evidence["idle_seconds"]) == (
        "stopped_working",
        "error",
        1800,
    )
    viewers = (Viewer(uid, sees_all=False, is_rate_limited=True) for uid in ("1001", "1002"))
    assert [viewer.sees(line) for viewer in viewers] == [True, False]


def test_a_kill_is_told_at_once_with_the_limit_of_the_step_that_it_ended():
    alerts = Alerts(lambda key: ())
    assert check(alerts, 0) == []
    alerts.note(record("step_ended", oom_kills=1, mem_allocated_bytes=GIB))
    (line,) = check(
        alerts, 1, oom_kills=1, oom_victims=[{"name": "gmx", "mem_bytes": 1, "certain": True}]
    )
    assert "it ran out of its own 1G" in line.text
