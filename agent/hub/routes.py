"""Takes a question, from the hub's socket or a login node, to its answer, within the limits."""

import socket
import time
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from agent import __version__
from agent.errors import SourceError, quoted
from agent.hub.questions import answers, coverage, nodes
from agent.hub.questions.view import View
from agent.hub.rights import rights_of
from agent.hub.settings import Settings
from agent.hub.state import State
from agent.hub.store import accounting
from agent.hub.store.database import Database, format_version
from agent.hub.store.upkeep import catch_up
from agent.hub.web.sign_ins import LINK_SECONDS, Person, SignIns
from agent.hub.web.site import Site
from agent.pages.links import address
from agent.records import Viewer
from agent.runs.periods import Period
from agent.runs.usage import Selection
from agent.runtime.sources import Sources
from agent.runtime.threads import ThreadPool
from agent.serving.parameters import Parameters
from agent.serving.rate import REQUESTS_PER_SECOND, RateLimit, Turns
from agent.serving.replies import Fields, RefusalError, Reply

TIMEOUT_SECONDS = 8.0  # within a login node's, which is within a command's
PAGE_SECONDS = 25.0  # within the life of a browser's connection
CATCH_UP_SECONDS = 2.0


class Route(NamedTuple):
    answer: Callable[[View, Parameters], Fields]
    parameters: tuple[str, ...] = ()
    needs_sums: bool = False  # or what comes with them: the facts that a job's nodes share
    seconds: float = TIMEOUT_SECONDS
    pool: ThreadPool | None = None  # if it has threads of its own


class Routes:
    def __init__(
        self, database: Database, settings: Settings, sources: Sources, state: State, web_url: str
    ) -> None:
        self._database, self._settings, self._sources = database, settings, sources
        self._state, self._host, self._web_url = state, socket.gethostname(), web_url
        self._pool, self._turns = ThreadPool(threads=4), Turns()
        self.sign_ins, self.site = SignIns(database, state), Site(state)
        self._rates = {False: RateLimit(), True: RateLimit(10 * REQUESTS_PER_SECOND)}
        period = ("since", "until", *Selection._fields)
        self._table = {
            "/v1/runs": Route(answers.runs_of_job, ("job", "after", "cluster")),
            "/v1/latest": Route(answers.latest_job),
            "/v1/recent": Route(answers.recent_jobs, ("uid", "name", "cluster"), needs_sums=True),
            "/v1/jobs": Route(answers.running_jobs, ("job", "user", "after")),
            "/v1/history": Route(
                answers.ended_jobs, ("job", *period, "after", "edges"), needs_sums=True
            ),
            "/v1/usage": Route(answers.usage, ("by", *period, "ended"), needs_sums=True),
            "/v1/link": Route(self._link, ("job",)),
            # The page of a wide job takes seconds and much memory, and must hold up no command.
            "/v1/page": Route(
                self._page,
                ("target", "session"),
                needs_sums=True,
                seconds=PAGE_SECONDS,
                pool=ThreadPool(threads=2),
            ),
            "/v1/hub": Route(self._status),
            "/v1/status": Route(self._status),
        }

    async def answer(self, target: str, viewer: Viewer) -> Reply:
        path, _, query = target.partition("?")
        try:
            self._rates[viewer.sees_all].count(viewer.who)
            if (route := self._table.get(path)) is None:
                reason = f"the hub has no route {quoted(path)}; there are {', '.join(self._table)}"
                raise RefusalError(HTTPStatus.NOT_FOUND, reason)
            parameters = Parameters(query, (*route.parameters, "local"))
            if parameters.pop("local", None):
                raise RefusalError(HTTPStatus.NOT_FOUND, "this is the hub, and no node")
            ask = partial(self._ask, route, parameters, viewer)
            pool = route.pool or self._pool
            async with self._turns.of(viewer.who):
                body = await pool.within(route.seconds, self._database.name, ask)
        except RefusalError as refusal:
            return refusal.reply
        except Exception as error:
            return failure(self._sources, "questions", error)
        self._sources.report("questions", None)
        return Reply(HTTPStatus.OK, body)

    def _ask(self, route: Route, parameters: Parameters, viewer: Viewer) -> Fields:
        rights, is_behind = rights_of(viewer, self._settings), False
        if route.needs_sums:
            try:
                is_behind = not catch_up(self._database, CATCH_UP_SECONDS)
            except SourceError:  # with a full disk, it can still be read
                is_behind = True
        with self._database.reading() as db:
            view = View(db, rights, time.time(), is_behind=is_behind)
            body = route.answer(view, parameters)
        common = {
            "host": self._host,
            "hub": True,
            "filtered": not rights.sees_all,
            "accounts": rights.accounts,
            "web_url": self._web_url,
        }
        return {**common, "problem": view.problem, **body}

    def _link(self, view: View, asked: Parameters) -> Fields:
        token = self.sign_ins.new_link(Person(view.rights.uid, view.rights.is_administrator))
        link = address("sign-in", token=token, job=asked.get("job"))
        return {"url": f"{self._web_url}/{link}", "valid_seconds": LINK_SECONDS}

    def _page(self, view: View, asked: Parameters) -> Fields:
        target = asked.get("target", "")
        return self.site.page(view, target, can_sign_out="session" in asked)._asdict()

    def _status(self, view: View, _: Parameters) -> Fields:
        is_trusted, failures = view.rights.sees_all, dict(self._sources.failures)
        return {
            "version": __version__,
            "database": self._database.name if is_trusted else None,
            "format": format_version(view.db),
            "failed_sources": failures if is_trusted else dict.fromkeys(failures, "it is failing"),
            "accounted_time": accounting.read_until(view.db),
            "nodes": nodes.all_nodes(view, self._state.digests_in_force()),
            "gaps": coverage.stored_gaps(view, Period()),
        }


def failure(sources: Sources, source: str, error: Exception) -> Reply:
    """The cause is for the hub's own log."""
    sources.fail(source, error)
    reason = (
        "the hub has failed, or is too busy; `node-agent hub status` tells an administrator why"
    )
    return RefusalError(HTTPStatus.SERVICE_UNAVAILABLE, reason).reply
