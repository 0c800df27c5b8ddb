import asyncio
import threading

from agent.node.accounts import user_name
from agent.node.root import Root
from agent.runtime.lookup import Lookup


def test_a_hung_directory_blocks_nothing_and_is_not_piled_upon():
    released, asked = threading.Event(), []

    def fetch(uid):
        asked.append(uid)
        released.wait()
        return f"user{uid}"

    async def scenario():
        lookup = Lookup(fetch)
        while len(asked) < 2:
            assert [lookup.get(uid) for uid in range(50)] == [None] * 50
            await asyncio.sleep(0.001)
        assert len(asked) == 2
        released.set()
        while None in map(lookup.get, range(50)):
            await asyncio.sleep(0.001)
        assert lookup.get(7) == "user7"
        assert sorted(asked) == list(range(50))

    asyncio.run(asyncio.wait_for(scenario(), 30))


def test_a_fake_root_knows_only_its_own_users(node, tmp_path):
    assert user_name(Root("/"), 0) == "root"
    assert user_name(Root(str(node.path)), 1001) == "alice"
    assert user_name(Root(str(tmp_path)), 0) is None
