"""A hub with no process of its own."""

import asyncio
import json
import time

import msgspec

from agent.hub.receiving import receive
from agent.hub.routes import Routes
from agent.hub.settings import Settings
from agent.hub.store.upkeep import keep_up
from agent.records import Viewer, discard
from agent.runtime.sources import Sources
from tests.support.hubs import batch_of, parcel_of


class Store:
    """The hub's database and its answers, in this process."""

    def __init__(self, database, state):
        self.database, self.settings, self.state = database, Settings(), state
        state.create()
        database.migrate()

    def send(self, *runs, **fields):
        for host in dict.fromkeys(run.host for run in runs):
            own = [parcel_of(run) for run in runs if run.host == host]
            receipt = self.post(host, own, **fields)
        return receipt

    def post(self, host, parcels=(), **fields):
        return receive(self.database, batch_of(host, parcels, **fields), secret_digest="")

    def keep_up(self, ahead=0, *, closes_runs=False):
        keep_up(self.database, self.settings, time.time() + ahead, closes_runs=closes_runs)

    def ask(self, route, uid=None):
        """With no uid, as one who sees all."""
        sources = Sources(discard)
        routes = Routes(self.database, self.settings, sources, self.state, "https://hub")
        viewer = Viewer(str(uid or 0), sees_all=uid is None, is_rate_limited=False)
        reply = asyncio.run(routes.answer(f"/v1/{route}", viewer))
        assert not sources.failures
        return reply.status, json.loads(msgspec.json.encode(reply.body))

    def get(self, route, uid=None):
        status, fields = self.ask(route, uid)
        assert status == 200, fields
        return fields
