"""Commands on a terminal that is not UTF-8."""

import io
import os
import sys

import pytest

from agent.cli import COMMANDS, main
from agent.config import Origin
from tests.support.lsf import record
from tests.support.running import (
    COMMAND,
    ENV,
    node_agent,
    on_terminal,
    parse_lines,
    plain,
    serving,
)

NAME = "é日\U0001f600"
ASCII = {"PYTHONIOENCODING": "ascii"}
C_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

each_encoding = pytest.mark.parametrize(
    ("encoding", "env"), [("latin-1", {"PYTHONIOENCODING": "latin-1"}), ("ascii", C_LOCALE)]
)


@pytest.fixture
def foreign(node):
    """A node whose host and user have names that only UTF-8 holds."""
    (node.path / "proc/sys/kernel/hostname").write_bytes(NAME.encode())
    (node.path / "etc/passwd").write_bytes("日:x:1001:1001:::".encode())
    node.job(7, cpus="0-3").step(0)
    node.job(8, uid=1002, cpus="4-5").step(0)
    return node


@pytest.mark.parametrize("command", COMMANDS)
def test_every_help_can_be_printed_in_ascii(monkeypatch, command):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert b"usage:" in sys.stdout.buffer.getvalue()


@each_encoding
@pytest.mark.parametrize("command", ["status", "node", "topology", "top --interval 0.01"])
def test_a_character_that_the_terminal_lacks_is_escaped(foreign, encoding, env, command):
    arguments = (*command.split(), "--root", foreign, "--config", os.devnull)
    done = node_agent(*arguments, env=env, encoding=encoding)
    assert (done.returncode, done.stderr) == (0, "")
    assert NAME.encode(encoding, "backslashreplace").decode(encoding) in done.stdout


def test_a_table_stays_aligned_around_an_escape(foreign):
    table = node_agent("steps", "--root", foreign, "--config", os.devnull, env=ASCII).stdout
    assert "\\u65e5" in table
    assert len(set(map(len, table.splitlines()))) == 1


def test_a_tree_is_drawn_in_ascii():
    done = node_agent("cluster", "route", "-w", "n[1-4]", "--tree-width", "2", env=ASCII)
    assert done.stdout.splitlines()[1:] == ["|-- n1", "|   `-- n2", "`-- n3", "    `-- n4"]


def test_top_is_drawn_in_ascii_on_a_terminal(foreign):
    screen, terminal = os.openpty()
    argv = [*COMMAND, "top", "--root", foreign, "--config", os.devnull]
    env = ENV | ASCII | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
    with serving(argv, env=env, stdin=terminal, stdout=terminal, stderr=terminal):
        os.close(terminal)
        written = b""
        while b"q quits" not in written:
            written += os.read(screen, 65536)
    os.close(screen)
    frame = plain(written.decode("ascii"))
    assert "AAAABB.........." in frame
    assert "\\u65e5   ----" in frame
    assert "# used  - allocated  . free" in frame


def test_json_on_a_terminal_stays_json(foreign, save):
    accounts = save("lsb.acct", record(user=NAME))
    shown = plain(on_terminal("lsf", "parse", accounts, "--config", os.devnull, env=ASCII))
    (job,) = parse_lines(shown[shown.index("{") : shown.rindex("}") + 1])
    assert job["user"] == NAME
    shown = on_terminal("node", "--json", "--root", foreign, "--config", os.devnull, env=ASCII)
    assert parse_lines(shown)[0]["host"] == NAME


@each_encoding
def test_what_config_show_prints_is_still_a_config(save, encoding, env):
    done = node_agent("config", "show", save("given", f"host: {NAME}"), env=env, text=False)
    assert Origin(str(save("shown", done.stdout))).load().host == NAME


def test_a_path_that_the_locale_cannot_spell_is_refused(save):
    done = node_agent("top", "--config", save("given", "root: /日"), env=C_LOCALE)
    assert done.returncode == 2
    assert done.stderr == "node-agent: '/\\u65e5': not a name in this locale's encoding, ascii\n"


def test_such_a_path_does_not_end_the_daemon_on_a_reload(node, start):
    daemon = start(node, env=C_LOCALE)
    daemon.reload('output: {file: "/absent/\\u65e5"}')
    assert "output.file: cannot open /absent/日" in daemon.wait_for("config_rejected")["error"]
