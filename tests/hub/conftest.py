"""Each test that has a `database` runs on SQLite and on a real PostgreSQL."""

from contextlib import closing
from itertools import count

import pytest

from agent.hub.state import State
from agent.hub.store.database import Database
from tests.support.hub_store import Store
from tests.support.hubs import Hub, postgresql_programs, postgresql_server
from tests.support.nodes import Node
from tests.support.running import Daemon
from tests.support.schema import assert_valid


@pytest.fixture(scope="session")
def postgresql():
    if not postgresql_programs():
        pytest.skip("needs PostgreSQL's server")
    with postgresql_server("-c", "fsync=off") as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def new_database(request, tmp_path):
    """Gives the URL of an empty one."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgresql").new_database
    numbers = count()
    return lambda: f"sqlite:///{tmp_path}/hub{next(numbers)}.db"


@pytest.fixture
def store(new_database, tmp_path):
    with closing(Database(new_database(), may_be_new=True)) as database:
        yield Store(database, State(tmp_path / "state"))


@pytest.fixture
def start_hub(short_path):
    """None may meet an error of its own."""
    hubs = []

    def start(*arguments, name="hub", **options):
        hubs.append(Hub(short_path / name, *arguments, **options))
        return hubs[-1]

    yield start
    for each in hubs:
        each.kill()
        assert "Traceback" not in each.errors.read_text(), each.errors.read_text()


@pytest.fixture
def hub(start_hub, new_database):
    return start_hub(new_database())


class Agent(Daemon):
    """One that has joined a hub, with a root and a history of its own."""

    def __init__(self, directory, config=""):
        self.node, self.directory = Node(directory / "root", host=directory.name), directory
        self.history = directory / "history.db"
        self.restart(config)

    def restart(self, config=""):
        usual = {"history:": f"history: {{file: {self.history}}}", "hub:": "hub: {interval: 0.3s}"}
        lines = [config, *(line for key, line in usual.items() if key not in config)]
        super().__init__(self.directory, self.node, "\n".join(lines), 0.05)
        self.wait_until_serving()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def begin_job(self, job, **options):
        made = self.node.job(job, cpus="0-1", **options).set(cpu_seconds=1, used=2**20, oom_kills=0)
        step = made.step(0)
        self.wait_for("step_started", job=str(job))
        return made, step

    def end_job(self, job, made, step):
        step.finish()
        self.wait_for("step_ended", job=str(job))
        made.remove()
        return self.wait_for("job_ended", job=str(job))

    def run_job(self, job, **options):
        return self.end_job(job, *self.begin_job(job, **options))

    @property
    def upload(self):
        return self.get("status")["daemon"]["upload"]


@pytest.fixture
def join(short_path):
    """Starts agents that use a hub."""
    agents = []

    def join(hub, name, *flags, config=""):
        joined = hub.command("join", "--into", short_path / name, *flags)
        assert joined.returncode == 0, joined.stderr
        agents.append(Agent(short_path / name, config))
        return agents[-1]

    yield join
    for agent in agents:
        agent.kill()
    for agent in agents:
        assert "Traceback" not in agent.errors.read_text()
        assert agent.lines("internal_error") == []
        assert_valid(agent.lines())
