"""The hub's life: it makes what it lacks, and serves until it is told to stop."""

import asyncio
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

from starlette.applications import Starlette

from agent import __version__
from agent.hub import tls
from agent.hub.api import Api
from agent.hub.certificate import server_context
from agent.hub.polling import Ask, Poller
from agent.hub.routes import Routes
from agent.hub.settings import Settings, url_of
from agent.hub.state import Remembered, State
from agent.hub.store.database import Database
from agent.hub.store.upkeep import keep_up
from agent.hub.web.browsers import Browsers
from agent.records import InternalError, Record, SourceFailed, SourceRecovered, Viewer
from agent.runs.figures import MAX_SILENCE_SECONDS
from agent.runtime.allocator import use_one_arena
from agent.runtime.groups import group_id
from agent.runtime.sources import Sources
from agent.runtime.systemd import Systemd
from agent.runtime.threads import ThreadPool
from agent.serving import peer
from agent.serving.listener import listening
from agent.serving.server import Server

UPKEEP_SECONDS = 5.0

Say = Callable[[str], None]


async def run(state: State, settings: Settings, ask_accounting: Ask | None, say: Say) -> None:
    """Until SIGTERM or SIGINT. Nothing is left to save then: what it has confirmed is stored."""
    use_one_arena()
    stop, systemd, sources = asyncio.Event(), Systemd(), Sources(partial(_log, say))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    with ExitStack() as resources:
        state.create()
        unix_socket = resources.enter_context(listening(state.socket, "hub"))
        last, context = state.remembered(), server_context(state, settings)
        listener, listen = _listen(resources, settings.listen or last.listen, "give --listen")
        plain, web_url = None, settings.url[0] if settings.url else url_of(listen)
        if settings.web.listen:
            plain, bound = _listen(resources, settings.web.listen, "change web.listen")
            web_url = url_of(bound, "http")
        web_url = settings.web.url or web_url
        database = resources.enter_context(
            closing(Database(state.database(settings), may_be_new=True))
        )
        database.migrate()
        chosen = settings.database or last.database
        state.remember(Remembered(listen=listen, database=chosen, certificate=settings.certificate))

        routes = Routes(database, settings, sources, state, web_url)
        pages = Browsers(routes, sources, settings.web, web_url).route
        work = [
            stop.wait(),
            Server(_viewer, routes.answer).serve(unix_socket),
            tls.serve(listener, context, Api(state, database, routes, sources, pages).app),
            _keep_up(database, settings, sources),
            systemd.feed_watchdog(lambda: True),
        ]
        if plain:
            work.append(tls.serve(plain, None, Starlette(routes=[pages])))
        if ask_accounting:
            poller = Poller(database, ask_accounting, settings.sacct_interval, sources)
            work.append(poller.keep_polling())
        say(f"hub {__version__} serves {database.name} on {listen} and {state.socket}")
        systemd.ready("serving")
        tasks = list(map(asyncio.create_task, work))
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        systemd.stopping()
        for task in pending:
            task.cancel()
        await asyncio.wait(pending)
        for task in done:
            task.result()  # a part that has crashed takes the hub down, for systemd to restart


def _listen(resources: ExitStack, address: str, remedy: str) -> tuple[socket.socket, str]:
    """Also gives the address with its real port, for which 0 may have stood."""
    listener = resources.enter_context(tls.listen_on(address, remedy))
    return listener, f"{address.rpartition(':')[0]}:{listener.getsockname()[1]}"


async def _keep_up(database: Database, settings: Settings, sources: Sources) -> None:
    pool, working_since, group = ThreadPool(), time.monotonic(), settings.support_group
    while True:
        closes_runs = time.monotonic() - working_since > MAX_SILENCE_SECONDS / 4
        with sources.collect("upkeep"):
            await pool.call(
                partial(keep_up, database, settings, time.time(), closes_runs=closes_runs)
            )
        if "upkeep" in sources.failures:
            working_since = time.monotonic()
        if group:
            is_known = await pool.call(partial(group_id, group)) is not None
            sources.report("support_group", None if is_known else f"no group {group} was found")
        await asyncio.sleep(UPKEEP_SECONDS)


def _viewer(connection: socket.socket) -> Viewer:
    """Who is on the socket. The routes apply the rate limit, so the server does not."""
    uid, _ = peer.uid_and_gid(connection)
    return Viewer(str(uid), sees_all=uid in (0, os.geteuid()), is_rate_limited=False)


def _log(say: Say, *records: Record) -> None:
    for record in records:
        if isinstance(record, SourceFailed):
            say(f"{record.source}: {record.error}")
        elif isinstance(record, SourceRecovered) and record.source != "records":
            say(f"{record.source}: it works again")
        elif isinstance(record, InternalError):
            for line in record.message.splitlines():
                say(line)
