import asyncio

from agent.daemon.output.feed import MAX_LAG_BYTES, Feed
from agent.records import AgentStopped, Health, InternalError, Viewer
from agent.serving.replies import Peer

PUBLIC = Health(healthy=True, problems=())
PRIVATE = InternalError(logger="", message="")
LARGE = b"{" + b" " * MAX_LAG_BYTES + b"}\n"


class Follower:
    """It reads nothing until the end."""

    def __init__(self, feed):
        self.viewer = Viewer("1001", sees_all=True, is_rate_limited=False)
        self._feed, self._received, self._reads = feed, b"", asyncio.Event()
        self._task = asyncio.create_task(feed.follow(True, Peer(lambda: self.viewer, self._send)))

    async def read_all(self):
        """The lines before the agent's last; None if it was cut off."""
        self._feed.publish([AgentStopped(signal=None, lines_dropped=0)], [b"{}\n"])
        self._reads.set()
        await asyncio.wait([self._task])
        return None if self._task.cancelled() else self._received.splitlines(keepends=True)[:-1]

    async def _send(self, data):
        await self._reads.wait()
        self._received += data


def received_after(publish):
    async def scenario():
        feed = Feed()
        follower = Follower(feed)
        await asyncio.sleep(0)
        await publish(feed, follower)
        await asyncio.sleep(0)
        return await follower.read_all()

    return asyncio.run(scenario())


async def one_in_each_turn(feed, count):
    for _ in range(count):
        feed.publish([PUBLIC], [LARGE])
        await asyncio.sleep(0)


def test_one_turn_of_the_loop_however_large_cuts_nobody_off():
    async def publish(feed, _):
        for _ in range(5):
            feed.publish([PUBLIC], [LARGE])

    assert received_after(publish) == [LARGE] * 5


def test_nor_does_a_tick_that_takes_many_turns():
    async def publish(feed, _):
        with feed.tick():
            await one_in_each_turn(feed, 5)

    assert received_after(publish) == [LARGE] * 5


def test_a_follower_may_be_two_bursts_behind_but_not_more():
    assert received_after(lambda feed, _: one_in_each_turn(feed, 2)) == [LARGE] * 2
    assert received_after(lambda feed, _: one_in_each_turn(feed, 3)) is None


def test_lines_that_wait_are_hidden_from_a_follower_who_has_lost_the_right_to_them():
    async def publish(feed, follower):
        feed.publish([PRIVATE, PUBLIC], [b'{"a":1}\n', b'{"b":2}\n'])
        follower.viewer = follower.viewer._replace(sees_all=False)

    assert received_after(publish) == [b'{"b":2,"filtered":true}\n']
