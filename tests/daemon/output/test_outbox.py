import asyncio
import threading
from types import SimpleNamespace

from agent.daemon.output.outbox import Outbox


def test_queued_samples_give_way_to_events():
    class Stalled:
        def write(self, lines):
            is_stuck.set()
            is_free.wait()
            written.extend(lines)
            return len(lines)

    async def scenario():
        outbox = Outbox(Stalled(), capacity=100)
        outbox.put([b"first"], sheddable=False)
        outbox.flush(0)
        is_stuck.wait()
        for line in [b"sample...."] * 9 + [b"event....."] * 10:
            outbox.put([line], sheddable=line.startswith(b"s"))
        is_free.set()
        assert outbox.flush(30)
        return outbox.take_losses()

    is_stuck, is_free, written = threading.Event(), threading.Event(), []
    losses = asyncio.run(scenario())
    assert written == [b"first"] + [b"event....."] * 9
    assert (losses.samples, losses.events) == (9, 1)


def test_a_new_destination_gets_the_lines_that_a_slow_one_has_not_taken():
    def write_one_slowly(lines):
        is_stuck.set()
        is_free.wait()
        old.append(lines[0])
        return 1

    def write_all(lines):
        new.extend(lines)
        return len(lines)

    async def scenario():
        outbox = Outbox(SimpleNamespace(write=write_one_slowly, close=is_closed.set), capacity=100)
        outbox.put([b"1", b"2", b"3"], sheddable=False)
        outbox.flush(0)
        is_stuck.wait()
        outbox.redirect(SimpleNamespace(write=write_all))
        is_free.set()
        is_closed.wait()
        assert outbox.flush(30)

    is_stuck, is_free, is_closed = threading.Event(), threading.Event(), threading.Event()
    old, new = [], []
    asyncio.run(scenario())
    assert (old, new) == ([b"1"], [b"2", b"3"])


def stuck_destination(is_stuck, is_free):
    def write(lines):
        is_stuck.set()
        is_free.wait()
        return len(lines)

    return SimpleNamespace(write=write, close=lambda: None)


def test_lines_that_a_stuck_write_holds_are_delivered_to_the_new_destination(monkeypatch):
    def write_all(lines):
        new.extend(lines)
        return len(lines)

    async def scenario():
        old = stuck_destination(is_stuck, is_free)
        old.close = is_closed.set
        outbox = Outbox(old, capacity=100)
        outbox.put([b"1", b"2"], sheddable=False, must_deliver=True)
        outbox.flush(0)
        is_stuck.wait()
        outbox.put([b"3"], sheddable=False, must_deliver=True)
        outbox.redirect(SimpleNamespace(write=write_all))
        await asyncio.wait_for(outbox.delivered(), 30)
        is_free.set()
        is_closed.wait()
        assert (outbox.undelivered, outbox.flush(30)) == (0, True)

    monkeypatch.setattr("agent.daemon.output.outbox.HANDOVER_SECONDS", 0.01)
    is_stuck, is_free, is_closed, new = threading.Event(), threading.Event(), threading.Event(), []
    asyncio.run(scenario())
    assert new == [b"1", b"2", b"3"]


def test_closing_waits_for_the_write_that_is_under_way():
    async def scenario():
        outbox = Outbox(stuck_destination(is_stuck, is_free), capacity=100)
        outbox.put([b"1"], sheddable=False, must_deliver=True)
        outbox.flush(0)
        is_stuck.wait()
        threading.Timer(0.05, is_free.set).start()
        outbox.close(30)
        return outbox.undelivered

    is_stuck, is_free = threading.Event(), threading.Event()
    assert asyncio.run(scenario()) == 0
