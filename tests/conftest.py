import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from agent import paths
from agent.cli import main
from tests.support import nvml
from tests.support.nodes import Node
from tests.support.running import Daemon, parse_lines
from tests.support.schema import assert_valid
from tests.support.tracking import Tracking

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

collect_ignore = ["hub"] if sys.version_info < (3, 11) else []  # which the hub needs


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def records(self):
        assert self.status == 0, self.err
        return parse_lines(self.out)


@pytest.fixture
def node(tmp_path):
    """16 CPUs and 64 GiB, on cgroup v2."""
    return Node(tmp_path / "root")


@pytest.fixture(params=["v1", "v2", "hybrid"])
def any_node(request, tmp_path):
    return Node(tmp_path / "root", cgroup=request.param)


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    """The stand-in for NVIDIA's library."""
    if not shutil.which("cc"):
        pytest.skip("needs cc")
    return nvml.build(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def short_path():
    """A directory that other users can enter, with a name short enough for a socket in it."""
    path = Path(tempfile.mkdtemp(prefix="agent-", dir="/tmp"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


@pytest.fixture
def save(tmp_path):
    """Makes a file of text or bytes, with its line ends as they are given."""

    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, away from any agent that the machine has installed."""
    monkeypatch.setattr(paths, "CONFIG", str(tmp_path / "etc/agent.yaml"))
    monkeypatch.setattr(paths, "SOCKET", str(tmp_path / "none.sock"))
    monkeypatch.delenv("COLUMNS", raising=False)
    monkeypatch.delenv(paths.SOCKET_VARIABLE, raising=False)

    def run(*arguments, config=None):
        argv = [str(getattr(argument, "path", argument)) for argument in arguments]
        if config is not None:
            (tmp_path / "given.yaml").write_text(config)
            argv += ["--config", str(tmp_path / "given.yaml")]
        try:
            status = main(argv)
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def steps_of(cli):
    """The steps under a root, by name."""

    def read(root, config=None):
        records = cli("steps", "--json", "--root", root, config=config).records
        steps = {".".join(filter(None, (step["job"], step["step"]))): step for step in records}
        assert len(steps) == len(records)
        return steps

    return read


@pytest.fixture
def track():
    """Starts trackers that have no event loop. None may meet an error of its own."""
    started = []

    def track(node, *, tick=True, **settings):
        started.append(Tracking(node, **settings))
        if tick:
            started[-1].tick()
        return started[-1]

    yield track
    for agent in started:
        agent.discovery.close()
        assert agent.lines("internal_error") == []


@pytest.fixture
def start(short_path):
    """Starts daemons. None may meet an error of its own, or write a line outside the schema."""
    daemons = []

    def start(root, config="", interval=0.05, *, wait=True, **options):
        daemons.append(Daemon(short_path, root, config, interval, **options))
        return daemons[-1].wait_until_serving() if wait else daemons[-1]

    yield start
    for daemon in daemons:
        daemon.process.kill()
        daemon.process.wait()
    for daemon in daemons:
        assert "Traceback" not in daemon.errors.read_text()
        assert daemon.lines("internal_error") == []
        assert_valid(daemon.lines())
