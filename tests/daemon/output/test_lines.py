from types import SimpleNamespace

from agent.daemon.output.lines import Lines
from agent.records import AgentStopped, Health
from tests.support.running import (
    parse_lines,
)


def test_no_line_follows_the_last():
    written = []
    outbox = SimpleNamespace(take_losses=lambda: None, put=lambda lines, **_: written.extend(lines))
    lines = Lines(outbox, host=lambda: "n1")
    lines.emit_last(AgentStopped(signal=None, lines_dropped=0))
    lines.emit(Health(healthy=True, problems=()))
    assert [line["event"] for line in parse_lines(b"".join(written).decode())] == ["agent_stopped"]
