import asyncio
from types import SimpleNamespace

from agent.steps.announcer import Announcer
from agent.steps.life import Life
from agent.steps.model import Job, Step


def test_a_fault_of_our_own_costs_only_its_step_and_is_heard_of(caplog):
    told = []

    def start(step):
        if step.id == "bad":
            raise KeyError("a bug")
        told.append(("start", step.id))

    async def scenario():
        has_ended = asyncio.Event()
        audience = SimpleNamespace(
            pause_for=lambda step, waited: None,
            start=start,
            end=lambda step: (told.append(("end", step.id)), has_ended.set()),
            forget=lambda step: told.append(("forget", step.id)),
        )
        announcer = Announcer(audience)
        for name in ("bad", "good"):
            life = Life(announcer.turned, runs_once=True, timely=True, is_old=False)
            announcer.add(Step(Job("slurm", "7"), name, name, life))
            life.end(timely=True)
        await has_ended.wait()

    asyncio.run(asyncio.wait_for(scenario(), 30))
    assert told == [("forget", "bad"), ("start", "good"), ("end", "good")]
    assert "lost track of step 7.bad" in caplog.text
    assert "a bug" in caplog.text
