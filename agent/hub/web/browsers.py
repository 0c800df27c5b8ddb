"""Answers a browser. It is known by the cookie that a link gave it, or by the word of a proxy."""

import hmac
import re
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from shlex import quote
from typing import TypeVar
from urllib.parse import urlencode, urlsplit

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from agent.errors import UsageError, cause, quoted
from agent.hub.rights import uid_of, user_name
from agent.hub.routes import TIMEOUT_SECONDS, Routes, failure
from agent.hub.settings import WebSettings
from agent.hub.tls import address_of, check_size
from agent.hub.web.page import Page, message, redirect, sentence
from agent.hub.web.sign_ins import SESSION_SECONDS, Person
from agent.hub.web.site import first_page
from agent.pages.links import address
from agent.records import Viewer
from agent.runtime.sources import Sources
from agent.runtime.threads import ThreadPool
from agent.serving.rate import RateLimit
from agent.serving.replies import RefusalError, Reply

COOKIE = "node_agent_session"
PROXY_SECRET_HEADER = "x-proxy-secret"
MIN_SECRET = 32

T = TypeVar("T")


class Browsers:
    def __init__(self, routes: Routes, sources: Sources, settings: WebSettings, url: str) -> None:
        self._routes, self._sign_ins, self._sources = routes, routes.sign_ins, sources
        self._url, self._proxy_header = urlsplit(url), settings.proxy_header
        self._proxy_secret = _read_secret(file) if (file := settings.proxy_secret_file) else None
        self._pool, self._strangers = ThreadPool(threads=4), RateLimit()
        self.route = Route("/{path:path}", self._answer, methods=["GET", "POST"])

    async def _answer(self, request: Request) -> Response:
        """A proxy may take the prefix off a path, or leave it on."""
        path = request.scope["path"]
        if path == self._url.path and not self._routes.site.has_page(path.removeprefix("/")):
            return _response(redirect(f"{path}/"))
        name = path.removeprefix(f"{self._url.path}/").removeprefix("/")
        try:
            check_size(request)
            if request.method == "POST":
                return await self._change_session(request, name)
            return _response(await self._page(request, name))
        except RefusalError as refusal:
            return _response(_refused(refusal.reply))
        except Exception as error:
            return _response(_refused(failure(self._sources, "questions", error)))

    async def _page(self, request: Request, name: str) -> Page:
        by_proxy, parameters = await self._named_by_proxy(request), request.query_params
        if name == "sign-in" and not by_proxy:
            return await self._offer(request)
        if not (person := by_proxy or await self._person(request.cookies.get(COOKIE))):
            self._strangers.count(address_of(request))
            job = parameters.get("id") if name == "job" else None
            return _signed_out(HTTPStatus.UNAUTHORIZED, "Sign in", job)
        target = f"{name}?{urlencode(parameters.multi_items())}"
        question = address("/v1/page", target=target, session=None if by_proxy else "yes")
        reply = await self._routes.answer(question, Viewer(*person, is_rate_limited=True))
        if reply.status != HTTPStatus.OK:
            return _refused(reply)
        assert isinstance(reply.body, dict)
        return Page(*(reply.body[field] for field in Page._fields))

    async def _offer(self, request: Request) -> Page:
        """Only the button uses the link up, so that a preview of it in a chat does not."""
        self._strangers.count(address_of(request))
        token, job = request.query_params.get("token"), request.query_params.get("job")
        if not (person := await self._person(token, is_link=True)):
            return _spent(job)
        name = await self._call(partial(user_name, person.uid))
        action = address("sign-in", token=token, job=job)
        stay = f"This browser will stay signed in for {SESSION_SECONDS // 3600} hours."
        return message(HTTPStatus.OK, f"Sign in as {name}", stay, sign_in=action)

    async def _change_session(self, request: Request, name: str) -> Response:
        self._strangers.count(address_of(request))
        if name not in ("sign-in", "sign-out"):
            raise RefusalError(HTTPStatus.METHOD_NOT_ALLOWED, "this page can only be read")
        if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
            raise RefusalError(HTTPStatus.FORBIDDEN, "another site cannot sign you in or out")
        session, job = None, request.query_params.get("job")
        if name == "sign-in":
            token = request.query_params.get("token", "")
            if not (session := await self._call(partial(self._sign_ins.use_link, token))):
                return _response(_spent(job))
        await self._call(partial(self._sign_ins.end_session, request.cookies.get(COOKIE, "")))
        response = _response(redirect(first_page(job)))
        response.set_cookie(
            COOKIE,
            session or "",
            max_age=SESSION_SECONDS if session else 0,
            path=None,  # so it is that of the pages, as the browser sees them
            secure="https" in (request.scope["scheme"], self._url.scheme.lower()),
            httponly=True,
            samesite="lax",  # with strict, a link in a mail would not find its reader signed in
        )
        return response

    async def _person(self, token: str | None, *, is_link: bool = False) -> Person | None:
        find = partial(self._sign_ins.person_of, token or "", is_link=is_link)
        return await self._call(find) if token else None

    async def _named_by_proxy(self, request: Request) -> Person | None:
        """Anyone can send the header, so it counts only beside the secret."""
        offered = request.headers.get(PROXY_SECRET_HEADER, "").encode("latin-1")
        if not (self._proxy_secret and hmac.compare_digest(offered, self._proxy_secret)):
            return None
        if not (names := request.headers.getlist(self._proxy_header or "")):
            return None
        if len(names) > 1 or not (uid := await self._call(partial(uid_of, names[0]))):
            reason = f"the proxy names {quoted(', '.join(names))}, whom the hub does not know"
            raise RefusalError(HTTPStatus.FORBIDDEN, reason)
        return Person(uid)

    async def _call(self, function: Callable[[], T]) -> T:
        return await self._pool.within(TIMEOUT_SECONDS, "the store", function)


def _read_secret(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            found = re.search(rb"[!-~]{%d,}" % MIN_SECRET, file.read(4096))
    except OSError as error:
        raise UsageError(f"{path}: {cause(error)}; it is web.proxy_secret_file") from None
    if not found:
        raise UsageError(f"{path}: expected a secret of {MIN_SECRET} characters or more")
    return found[0]


def _signed_out(status: int, title: str, job: str | None, *reasons: str) -> Page:
    """The address may be a stranger's, so nothing but a plain id goes into the command."""
    is_plain = job and re.fullmatch(r"\w[\w.+\[\]-]{0,63}", job, re.A)
    command = f"node-agent web {quote(job)}" if job and is_plain else "node-agent web"
    how = "Run this on a login node, and open the link that it prints. You need no password."
    return message(status, title, *reasons, how, command=command)


def _spent(job: str | None) -> Page:
    why = "A link works once, and for two minutes."
    return _signed_out(HTTPStatus.FORBIDDEN, "This link no longer works", job, why)


def _refused(reply: Reply) -> Page:
    assert isinstance(reply.body, dict)
    return message(reply.status, "This cannot be shown", sentence(reply.body["error"]))


def _response(page: Page) -> Response:
    """A page is one request, so the connection need not keep a place that an agent could have."""
    return Response(page.body, page.status, page.headers | {"Connection": "close"})
