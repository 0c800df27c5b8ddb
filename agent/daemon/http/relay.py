"""On a login node: passes a user's question about jobs to the hub, with the user's uid."""

from http import HTTPStatus

import msgspec

from agent.config import Config
from agent.daemon.upload.connection import Hub, Request
from agent.errors import SourceError
from agent.records import Viewer
from agent.records.uploads import SEES_ALL_HEADER, UID_HEADER
from agent.runtime.threads import ThreadPool
from agent.serving.rate import Turns
from agent.serving.replies import Fields, RefusalError

TIMEOUT_SECONDS = 9.0  # a command waits for ten

ROUTES_OF_BOTH = ("/v1/jobs", "/v1/history", "/v1/runs", "/v1/latest")
ROUTES_OF_HUB = ("/v1/usage", "/v1/recent", "/v1/hub", "/v1/link", "/v1/page")


class Relay:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._pool = ThreadPool(threads=8)
        self._turns = Turns()

    async def answer(self, config: Config, target: str, viewer: Viewer) -> Fields:
        """Raises `RefusalError`."""
        headers = {UID_HEADER: viewer.who, SEES_ALL_HEADER: "yes" if viewer.sees_all else "no"}
        request = Request(target, headers)
        try:
            async with self._turns.of(viewer.who):
                response = await self._hub.ask(config.hub, request, self._pool, TIMEOUT_SECONDS)
            if response.status != 200:
                raise RefusalError(HTTPStatus(response.status), response.error)
            fields: Fields = msgspec.json.decode(response.body, type=dict[str, msgspec.Raw])
        except SourceError as error:
            raise RefusalError(HTTPStatus.BAD_GATEWAY, str(error)) from None
        except (ValueError, RecursionError):
            reason = f"what answers at {response.url} is not a hub"
            raise RefusalError(HTTPStatus.BAD_GATEWAY, reason) from None
        return fields | {"advice": config.advice} if "runs" in fields else fields
