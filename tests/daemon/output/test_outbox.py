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
