"""What the hub answers over TLS: agents' batches, and the questions that login nodes pass on."""

from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus

import msgspec
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from agent.formats.json_text import json_line
from agent.formats.units import MIB, parse_count
from agent.hub.receiving import receive
from agent.hub.routes import Routes, failure
from agent.hub.state import Secret, State
from agent.hub.store.database import Database
from agent.hub.tls import address_of, check_size
from agent.records import Batch, Viewer
from agent.records.uploads import (
    MAX_BATCH_BYTES,
    MEDIA_TYPE,
    NODE_HEADER,
    SEES_ALL_HEADER,
    UID_HEADER,
)
from agent.runs.gaps import describe_gap
from agent.runtime.sources import Sources
from agent.runtime.threads import ThreadPool
from agent.serving.rate import RateLimit
from agent.serving.replies import RefusalError, Reply

STORE_SECONDS = 25.0  # an agent waits for thirty

_Endpoint = Callable[[Request], Awaitable[Response]]


class Api:
    def __init__(
        self, state: State, database: Database, routes: Routes, sources: Sources, pages: Route
    ) -> None:
        self._state, self._database, self._routes, self._sources = state, database, routes, sources
        self._pool = ThreadPool()
        self._strangers, self._nodes = RateLimit(), RateLimit()
        self.app = Starlette(
            routes=[
                Route("/v1/upload", self._guarded(self._upload), methods=["POST"]),
                Route("/v1/{question}", self._guarded(self._question)),
                Route("/v1/{other:path}", self._guarded(self._refuse), methods=["GET", "POST"]),
                pages,
            ],
        )

    def _guarded(self, endpoint: _Endpoint) -> _Endpoint:
        async def guarded(request: Request) -> Response:
            try:
                check_size(request)
                return await endpoint(request)
            except RefusalError as refusal:
                return _response(refusal.reply)
            except ClientDisconnect:
                return Response(status_code=HTTPStatus.BAD_REQUEST)
            except Exception as error:
                return _response(failure(self._sources, "uploads", error))

        return guarded

    async def _refuse(self, request: Request) -> Response:
        self._strangers.count(address_of(request))
        raise RefusalError(HTTPStatus.NOT_FOUND, "no such route or method")

    async def _upload(self, request: Request) -> Response:
        secret = self._secret(request)
        self._nodes.count(f"{address_of(request)} {request.headers.get(NODE_HEADER)}")
        try:
            batch = msgspec.msgpack.decode(await _body(request), type=Batch)
        except (ValueError, RecursionError) as error:
            raise RefusalError(HTTPStatus.BAD_REQUEST, f"not a batch: {error}") from None
        store = partial(receive, self._database, batch, secret.digest)
        receipt = await self._pool.within(STORE_SECONDS, self._database.name, store)
        self._sources.report("uploads", None)
        for gap in receipt.gaps:
            self._sources.report_once("records", f"{batch.node.host}: {describe_gap(gap)}")
        return Response(msgspec.msgpack.encode(receipt), media_type=MEDIA_TYPE)

    async def _question(self, request: Request) -> Response:
        if self._secret(request).role != "login":
            self._strangers.count(address_of(request))
            reason = "a compute node's secret can only add records; join with --login"
            raise RefusalError(HTTPStatus.FORBIDDEN, reason)
        try:
            uid = parse_count(request.headers.get(UID_HEADER, ""))
        except ValueError as error:
            raise RefusalError(HTTPStatus.BAD_REQUEST, f"{UID_HEADER}: {error}") from None
        sees_all = request.headers.get(SEES_ALL_HEADER) == "yes"
        target = f"/v1/{request.path_params['question']}?{request.scope['query_string'].decode()}"
        viewer = Viewer(str(uid), sees_all, is_rate_limited=True)
        return _response(await self._routes.answer(target, viewer))

    def _secret(self, request: Request) -> Secret:
        offered = request.headers.get("authorization", "").removeprefix("Bearer ")
        if secret := self._state.recognize(offered):
            return secret
        self._strangers.count(address_of(request))
        raise RefusalError(HTTPStatus.UNAUTHORIZED, "it does not know this secret")


async def _body(request: Request) -> bytes:
    reason = f"the batch is over the limit of {MAX_BATCH_BYTES // MIB} MiB"
    too_large = RefusalError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, reason)
    if int(request.headers.get("content-length", 0)) > MAX_BATCH_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BATCH_BYTES:
            raise too_large
    return bytes(body)


def _response(reply: Reply) -> Response:
    return Response(json_line(reply.body), reply.status, media_type="application/json")
