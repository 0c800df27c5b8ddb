"""The server in this process, with routes of the test's own."""

import asyncio
import socket
import tracemalloc
from contextlib import ExitStack
from http import HTTPStatus

from agent.formats.units import MIB
from agent.records import Viewer
from agent.serving import server
from agent.serving.listener import listening
from agent.serving.replies import Reply


def test_requests_that_come_together_do_not_all_hold_a_reply(short_path, monkeypatch):
    def identify(_):
        identified.append(None)
        return Viewer("0", sees_all=True, is_rate_limited=False)

    async def answer(*_):
        answered.append(None)
        return Reply(HTTPStatus.OK, "x" * MIB)

    async def scenario(stack):
        listener = stack.enter_context(listening(str(short_path / "s")))
        serving = asyncio.create_task(server.Server(identify, answer).serve(listener))
        clients = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(100)]
        for client in clients:
            client.connect(str(short_path / "s"))
        while len(identified) < len(clients):
            await asyncio.sleep(0)
        for client in clients:
            client.sendall(b"GET / HTTP/1.0\r\n\r\n")
        while len(answered) < len(clients):
            await asyncio.sleep(0)
        serving.cancel()
        return tracemalloc.get_traced_memory()[1]

    identified, answered = [], []
    monkeypatch.setattr(server, "MAX_UNSENT_BYTES", 4 * MIB)
    with ExitStack() as stack:
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        assert asyncio.run(scenario(stack)) < 25 * MIB
