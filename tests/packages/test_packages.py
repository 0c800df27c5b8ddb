"""What `make packages` has built, in scratch roots where no systemd runs: `make test-packages`."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from agent import __version__
from tests.support.hubs import postgresql_server
from tests.support.manual import broken_links
from tests.support.running import parse_lines, serving, until
from tests.support.shared import GPU_NODE, PROJECT
from tests.support.skips import needs_root

HUB = "node-agent-hub"
CONFIG, HISTORY = "etc/node-agent/agent.yaml", "var/lib/node-agent/history.db"


def built(pattern, package="node-agent"):
    (path,) = PROJECT.glob(f"dist/{package}?{__version__}-1?{pattern}")
    return path


def run(*argv):
    done = subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Deb:
    def __init__(self, root):
        (root / "var/lib/dpkg/updates").mkdir(parents=True)
        self._dpkg = ("dpkg", f"--root={root}", "--log=/dev/null", "--force-depends")

    def install(self, action="--install", package="node-agent"):
        run(*self._dpkg, action, built("*.deb", package))

    def remove(self, package="node-agent"):
        run(*self._dpkg, "--remove", package)


class Rpm:
    def __init__(self, root):
        self._rpm = ("rpm", f"--root={root}", "--dbpath=/var/lib/rpm", "--nodeps")

    def install(self, package="node-agent"):
        file = built("*.rpm", package)
        assert "scriptlet failed" not in run(*self._rpm, "-U", "--replacepkgs", file)

    def remove(self, package="node-agent"):
        run(*self._rpm, "--erase", package)


@pytest.fixture
def root(tmp_path):
    """An image with a shell and its tools, and nothing else."""
    for directory in ("bin", "dev", "etc", "usr/bin"):
        (tmp_path / directory).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), tmp_path / "bin")
    run("chroot", tmp_path, "/bin/busybox", "--install", "-s", "/bin")
    return tmp_path


def left_in(root):
    paths = (path.relative_to(root) for path in root.rglob("*") if not path.is_dir())
    return {str(path) for path in paths if "node-agent" in str(path) and "dpkg" not in path.parts}


@needs_root
@pytest.mark.parametrize("kind", [Deb, Rpm])
def test_it_installs_upgrades_and_is_removed_keeping_what_the_site_has(root, kind):
    package = kind(root)
    package.install()
    assert (root / CONFIG).read_text() == (PROJECT / "config/agent.yaml").read_text()
    unit = root / "usr/lib/systemd/system/node-agent.service"
    assert "ExecStart=/usr/bin/node-agent run\n" in unit.read_text()
    assert (root / "usr/share/bash-completion/completions/node-agent").exists()
    assert broken_links(root / "usr/share/doc/node-agent") == []
    bytecode = "usr/lib/node-agent/lib/site-packages/agent/__pycache__/x.pyc"
    for path in (CONFIG, HISTORY, bytecode):
        (root / path).parent.mkdir(exist_ok=True, parents=True)
        (root / path).write_text("interval: 5s\n")
    package.install()
    assert (root / CONFIG).read_text() == (root / HISTORY).read_text() == "interval: 5s\n"
    package.remove()
    kept = {f"{CONFIG}.rpmsave"} if kind is Rpm else {CONFIG, "etc/logrotate.d/node-agent"}
    assert left_in(root) == {HISTORY, *kept}
    assert not (root / "usr/lib/node-agent").exists()


@needs_root
@pytest.mark.parametrize("kind", [Deb, Rpm])
def test_a_config_that_was_there_first_is_kept_with_no_question(root, kind):
    (root / CONFIG).parent.mkdir()
    (root / CONFIG).write_text("interval: 5s\n")
    kind(root).install()
    assert (root / CONFIG).read_text() == "interval: 5s\n"
    assert list(root.glob("etc/node-agent/.*")) == []


@needs_root
def test_a_deb_that_was_never_configured_gives_back_the_config(root):
    (root / CONFIG).parent.mkdir()
    (root / CONFIG).write_text("interval: 5s\n")
    package = Deb(root)
    package.install("--unpack")
    package.remove()
    assert (root / CONFIG).read_text() == "interval: 5s\n"


@needs_root
@pytest.mark.parametrize("kind", [Deb, Rpm])
def test_the_hub_is_added_and_removed_leaving_the_agent_and_the_store(root, kind):
    package, store = kind(root), root / "var/lib/node-agent-hub/hub.db"
    package.install()
    of_agent = left_in(root)
    package.install(package=HUB)
    assert (root / "usr/lib/systemd/system/node-agent-hub.service").exists()
    store.parent.mkdir(parents=True)
    store.touch()
    package.remove(HUB)
    assert left_in(root) - {"etc/node-agent/hub.yaml"} == {*of_agent, str(store.relative_to(root))}


def pythons():
    """One of each version that is at hand. $PYTHONS may name more."""
    found = [*Path("/usr/bin").glob("python3.1?"), *Path.home().glob(".pyenv/*/*/bin/python3.1?")]
    return {path.name: path for path in [*found, *map(Path, os.environ.get("PYTHONS", "").split())]}


@pytest.mark.parametrize("python", sorted(pythons()))
def test_the_same_files_run_under_whichever_python_the_node_has(tmp_path, python):
    run("dpkg-deb", "--extract", built("*.deb"), tmp_path)
    command = tmp_path / "usr/bin/node-agent"
    assert "found no Python" in subprocess.run([command], capture_output=True, text=True).stderr
    (tmp_path / "usr/bin" / python).symlink_to(pythons()[python])
    for root, event in ((GPU_NODE, "step_sample"), (GPU_NODE.with_name("amd-node"), "gpu_sample")):
        lines = parse_lines(run(command, "run", "--once", "--root", root, "--config", os.devnull))
        assert any(line["event"] == event for line in lines)
    assert "4711.0" in run(command, "steps", "--root", GPU_NODE)
    run(
        tmp_path / "usr/lib/node-agent/bin" / python,
        "-Ic",
        "import ClusterShell, dirq, psutil, pynvml",
    )


def unpacked(directory, python, *packages):
    """The command."""
    for package in packages:
        run("dpkg-deb", "--extract", built("*.deb", package), directory)
    (directory / "usr/bin" / python).symlink_to(pythons()[python])
    return directory / "usr/bin/node-agent"


@pytest.mark.parametrize("python", sorted(pythons().keys() - {"python3.10"}))
def test_the_hub_runs_under_each_python_for_an_agent_under_the_oldest(short_path, python):
    agent = unpacked(short_path / "node", min(pythons()), "node-agent")
    hub, state = unpacked(short_path / "head", python, "node-agent", HUB), short_path / "state"
    refusal = subprocess.run([agent, "hub", "run"], capture_output=True, text=True).stderr
    assert "the hub needs Python 3.11" in refusal or "add the package node-agent-hub" in refusal
    with postgresql_server() as server:
        flags = ("--state", state, "--listen", "127.0.0.1:0", "--database", server.new_database())
        with serving([hub, "hub", "run", *flags]):
            until((state / "hub.json").exists, "the hub", timeout=120)
            run(hub, "hub", "join", "--state", state, "--into", short_path)
            (short_path / "agent.yaml").touch()
            flags = ("--config", short_path / "agent.yaml", "--socket", short_path / "agent.sock")
            with serving([agent, "run", "--root", GPU_NODE, *flags], stdout=subprocess.DEVNULL):
                until(
                    lambda: "4711" in run(hub, "jobs", "--socket", state / "hub.sock"), timeout=120
                )


def test_the_linters_find_nothing():
    debs, rpms = ([built(kind), built(kind, HUB)] for kind in ("*.deb", "*.rpm"))
    assert run("lintian", "--allow-root", "--fail-on", "error,warning", *debs) == ""
    checked = run("rpmlint", "--rpmlintrc", PROJECT / "packaging/rpm/rpmlintrc", *rpms)
    assert " 0 errors, 0 warnings" in checked
