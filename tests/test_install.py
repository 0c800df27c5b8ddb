"""Installing, each way that the manual gives. These fetch packages."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.manual import broken_links
from tests.support.running import parse_lines
from tests.support.shared import PROJECT
from tests.support.skips import needs

OWN_PYTHON = f"{sys.version_info[0]}.{sys.version_info[1]}"
ENV = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "PYTHON"))}
ENV["DIST_PYTHONS"] = OWN_PYTHON  # tests/packages has all of them


def run(*argv, cwd="/", env=None):
    done = subprocess.run(argv, cwd=cwd, env=ENV | (env or {}), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_runs(command):
    output = run(
        command, "run", "--once", "--root", PROJECT / "fake_sysfs/gpu-node", "--config", os.devnull
    )
    assert len(parse_lines(output)) == 15
    flags = ("--root", PROJECT / "fake_sysfs/gpu-node", "--config", os.devnull)
    assert "Use against request" in run(command, "report", "4711", "--html", *flags)


def files_under(directory):
    return {str(path.relative_to(directory)) for path in directory.rglob("*") if not path.is_dir()}


def stamps_under(directory):
    return {path: path.lstat().st_ctime_ns for path in directory.rglob("*")}


@pytest.fixture
def checkout(tmp_path):
    """A copy of the project that can be taken away, to show that nothing installed needs it."""
    ignored = shutil.ignore_patterns(".*", "__pycache__", "dist", "tests", "fake_sysfs")
    return shutil.copytree(PROJECT, tmp_path / "checkout", ignore=ignored)


@needs("make")
def test_install_keeps_an_edited_config_and_uninstall_undoes_it(checkout, tmp_path):
    stage = tmp_path / "stage"
    settings = [f"DESTDIR={stage}", "PREFIX=/opt/site", f"PYTHON={sys.executable}"]
    run("make", "install", *settings, cwd=checkout)
    assert (
        "ExecStart=/opt/site/bin/node-agent run"
        in (stage / "etc/systemd/system/node-agent.service").read_text()
    )
    assert (stage / "etc/logrotate.d/node-agent").exists()
    assert subprocess.run(["grep", "-rqF", stage, stage]).returncode == 1

    (stage / "etc/node-agent/agent.yaml").write_text("interval: 5s\n")
    before = stamps_under(stage)
    assert run("make", "-s", "install", *settings, cwd=checkout) == "Nothing changed.\n"
    assert stamps_under(stage) == before
    checkout.rename(tmp_path / "away")
    assert_runs(stage / "opt/site/bin/node-agent")
    assert broken_links(stage / "opt/site/lib/node-agent") == []
    run("make", "uninstall", *settings, cwd=tmp_path / "away")
    assert files_under(stage) == {"etc/node-agent/agent.yaml"}
    assert (stage / "etc/node-agent/agent.yaml").read_text() == "interval: 5s\n"


@needs("make")
def test_the_bundle_installs_offline_and_again_only_if_it_differs(checkout, tmp_path):
    bundle = run("make", "-s", "dist", f"PYTHON={sys.executable}", cwd=checkout).strip()
    run("tar", "-xf", checkout / bundle, "--strip-components=1", cwd=tmp_path)
    shutil.rmtree(checkout)
    env = {"DESTDIR": str(tmp_path / "stage"), "PYTHON": sys.executable}
    run(tmp_path / "install.sh", env=env)
    assert_runs(tmp_path / "stage/usr/local/bin/node-agent")
    assert broken_links(tmp_path / "stage/usr/local/lib/node-agent") == []
    assert run(tmp_path / "install.sh", env=env) == "Nothing changed.\n"
    config = tmp_path / "stage/etc/node-agent/agent.yaml"
    config.write_text("interval: 5s\n")
    (tmp_path / "config/agent.yaml").write_text("interval: 9s\n")
    assert [line.split()[0] for line in run(tmp_path / "install.sh", env=env).splitlines()] == [
        "Kept",
        "Installed",
    ]
    config.unlink()
    run(tmp_path / "install.sh", "uninstall", env=env)
    assert files_under(tmp_path / "stage") == set()


@needs("git")
def test_no_msgspec_is_allowed_whose_errors_the_parsers_would_not_catch():
    floor = re.search(r'"msgspec>=([0-9]+)\.([0-9]+)', (PROJECT / "pyproject.toml").read_text())
    assert tuple(map(int, floor.groups())) >= (0, 21)  # the first whose errors are ValueErrors


def test_pip_installs_it_from_a_git_url(checkout, tmp_path):
    git = [
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "-c",
        "commit.gpgsign=no",
    ]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run(*git, *arguments, cwd=checkout)
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(tmp_path / "venv/bin/pip", "install", "--no-compile", f"git+file://{checkout}")
    shutil.rmtree(checkout)
    assert_runs(tmp_path / "venv/bin/node-agent")
