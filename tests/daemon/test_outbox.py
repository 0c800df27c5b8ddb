import asyncio
import threading

from agent.daemon.outbox import Outbox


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
