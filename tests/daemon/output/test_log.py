import asyncio
import logging
from types import SimpleNamespace

import pytest
from structlog.processors import JSONRenderer, TimeStamper

from agent.daemon.output.log import Log
from agent.records import AgentStopped, Health, SourceRecovered
from tests.support.running import parse_lines, pick

HEALTHY = Health(healthy=True, problems=())


@pytest.fixture
def log():
    """With `log.written()` for its lines so far."""
    data = []
    outbox = SimpleNamespace(take_losses=lambda: None, put=lambda lines, **_: data.extend(lines))
    log = Log(outbox, host=lambda: "n1")
    log.written = lambda: parse_lines(b"".join(data).decode())
    return log


def test_no_line_follows_the_last(log):
    log.emit_last(AgentStopped(signal=None, lines_dropped=0))
    log.emit(HEALTHY)
    assert [line["event"] for line in log.written()] == ["agent_stopped"]


def test_a_batch_gives_the_lines_that_the_chain_gives(log):
    records = [SourceRecovered(source='100% "odd"'), SourceRecovered(source="b")]
    log.emit(*records)
    for record in records:
        log.emit(record)
    lines = [list((line | {"timestamp": None, "seq": None}).items()) for line in log.written()]
    assert lines[:2] == lines[2:]
    assert [line["seq"] for line in log.written()] == [1, 2, 3, 4]


def test_every_line_passes_through_structlogs_processors(log, monkeypatch):
    def stamp(self, logger, level, entry):
        return entry | {"timestamp": "2001-02-03T04:05:06.789999"}

    def render(self, logger, level, entry):
        return real_render(self, logger, level, entry | {"rendered": sorted(entry)[:2]})

    real_render = JSONRenderer.__call__
    monkeypatch.setattr(TimeStamper, "__call__", stamp)
    monkeypatch.setattr(JSONRenderer, "__call__", render)
    log.emit(HEALTHY)
    log.emit(HEALTHY, HEALTHY)
    assert {line["timestamp"] for line in log.written()} == {"2001-02-03T04:05:06.789Z"}
    assert log.written()[0]["rendered"] == ["event", "healthy"]


def test_what_a_library_logs_on_any_thread_becomes_a_line_with_its_traceback(log, monkeypatch):
    def complain():
        library = logging.getLogger("library")
        library.info("only chatter")
        try:
            raise KeyError("the cause")
        except KeyError:
            library.exception("cannot %s", "work\x1b")

    async def scenario():
        monkeypatch.setattr(logging.root, "handlers", [])
        monkeypatch.setattr(logging, "captureWarnings", lambda _: None)
        log.capture_logging()
        await asyncio.to_thread(complain)

    asyncio.run(scenario())
    (line,) = log.written()
    assert pick(line, "event", "level", "logger") == ("internal_error", "error", "library")
    assert line["message"].startswith("cannot work\\x1b\nTraceback")
    assert line["message"].endswith("KeyError: 'the cause'")
