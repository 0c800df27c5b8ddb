"""What the hub answers over TLS: agents' batches, and the questions that login nodes pass on."""

from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from agent.formats.json_text import json_line
from agent.formats.units import KIB, MIB, parse_count
from agent.hub.receiving import receive
from agent.hub.routes import Routes, failure
from agent.hub.state import Secret, State
from agent.hub.store.database import Database
from agent.hub.tls import MAX_HEAD_BYTES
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
    def __init__(self, state: State, database: Database, routes: Routes, sources: Sources) -> None:
        self._state, self._database, self._routes, self._sources = state, database, routes, sources
        self._pool = ThreadPool()
        self._strangers, self._nodes = RateLimit(), RateLimit()
        self.app = Starlette(
            routes=[
                Route("/v1/upload", self._guarded(self._upload), methods=["POST"]),
                Route("/v1/{question}", self._guarded(self._question)),
            ],
            exception_handlers={HTTPException: self._no_route},
        )

    def _guarded(self, endpoint: _Endpoint) -> _Endpoint:
        async def guarded(request: Request) -> Response:
            try:
                _check_size(request)
                return await endpoint(request)
            except RefusalError as refusal:
                return _response(refusal.reply)
            except ClientDisconnect:
                return Response(status_code=HTTPStatus.BAD_REQUEST)
            except Exception as error:
                return _response(failure(self._sources, "uploads", error))

        return guarded

    async def _no_route(self, request: Request, error: Exception) -> Response:
        async def refuse(request: Request) -> Response:
            assert isinstance(error, HTTPException)
            self._strangers.count(_address(request))
            raise RefusalError(HTTPStatus(error.status_code), "no such route or method")

        return await self._guarded(refuse)(request)

    async def _upload(self, request: Request) -> Response:
        secret = self._secret(request)
        self._nodes.count(f"{_address(request)} {request.headers.get(NODE_HEADER)}")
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
            self._strangers.count(_address(request))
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
        self._strangers.count(_address(request))
        raise RefusalError(HTTPStatus.UNAUTHORIZED, "it does not know this secret")


def _check_size(request: Request) -> None:
    target = request.scope["raw_path"] + request.scope["query_string"]
    headers = (len(name) + len(value) for name, value in request.headers.raw)
    if len(target) + sum(headers) > MAX_HEAD_BYTES:
        reason = f"the request is over the limit of {MAX_HEAD_BYTES // KIB} KiB"
        raise RefusalError(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, reason)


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


def _address(request: Request) -> str:
    return request.client.host if request.client else ""


def _response(reply: Reply) -> Response:
    return Response(json_line(reply.body), reply.status, media_type="application/json")
