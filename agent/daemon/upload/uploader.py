"""Sends the history to the hub: starts and ends at once, and running jobs now and then.

The cursor moves only after the hub's commit, and the hub stores a run once however often it comes.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from random import uniform
from typing import NamedTuple
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from agent import __version__
from agent.config.settings import HubSettings
from agent.daemon.upload.connection import Hub, Request
from agent.errors import SourceError, message_of
from agent.history.outgoing import Outgoing, acknowledge, next_batch
from agent.history.writer import HistoryWriter
from agent.monitor.snapshot import Snapshot
from agent.records import (
    Batch,
    Gap,
    Health,
    JobEnded,
    JobStarted,
    NodeLoad,
    NodeState,
    Receipt,
    Record,
    UploadStatus,
)
from agent.records.uploads import MEDIA_TYPE, NODE_HEADER
from agent.runs.gaps import describe_gap
from agent.runtime.sources import Sources
from agent.runtime.threads import ThreadPool

TIMEOUT_SECONDS = 30.0
PAUSE_SECONDS = 1.0  # after an upload, in which more ends can gather
MAX_RETRY_SECONDS = 60.0
YOUNG_JOB_SECONDS = 45.0  # a new job is sent again at this age, when it has its first figures

_CATCH_UP_PAUSE_SECONDS = 0.05  # within the hub's limit of rate


class _Due(NamedTuple):
    """A job goes with any upload from the first time on, so that a node's jobs fall into step."""

    not_before: float
    at: float


class Uploader:
    def __init__(
        self, hub: Hub, history: HistoryWriter, snapshot: Callable[[], Snapshot], sources: Sources
    ) -> None:
        self._hub, self._history, self._snapshot, self._sources = hub, history, snapshot, sources
        self._pool = ThreadPool(threads=2)  # so that the last upload can pass one that hangs
        self._has_news = asyncio.Event()
        self._due: dict[str, _Due] = {}  # of each running job that has been sent
        self._status = UploadStatus()

    @property
    def status(self) -> UploadStatus | None:
        return self._status if self._settings.url else None

    @property
    def _settings(self) -> HubSettings:
        return self._history.config.hub

    def note(self, record: Record) -> None:
        if isinstance(record, JobStarted | JobEnded | Health):
            self.wake()

    def wake(self) -> None:
        self._has_news.set()

    async def keep_sending(self) -> None:
        """Until cancelled."""
        retry = PAUSE_SECONDS
        while True:
            self._has_news.clear()
            if not self._settings.url:
                self._sources.report("hub", None)
                await self._has_news.wait()
            elif await self._send_all():
                retry = PAUSE_SECONDS
                await asyncio.sleep(min(PAUSE_SECONDS, self._settings.interval))
                await self._wait_for_news()
            else:  # at random, so that a cluster's nodes do not all come back at once
                retry = min(2 * retry, MAX_RETRY_SECONDS, self._settings.interval)
                await asyncio.sleep(uniform(retry / 2, retry))

    async def finish(self) -> None:
        """Sends what is left, which a node with no disk is about to lose."""
        self._due.clear()
        if self._settings.url:
            await self._send_all(is_last=True)

    async def _wait_for_news(self) -> None:
        now = time.monotonic()
        until = min(
            [
                now + self._settings.interval * uniform(0.9, 1),
                *(due.at for due in self._due.values()),
            ]
        )
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._has_news.wait(), until - now)

    async def _send_all(self, *, is_last: bool = False) -> bool:
        """Returns whether it worked."""
        began = time.monotonic()
        with self._sources.collect("hub", effect="the records wait in the history"):
            while await self._send_batch(began, is_last):
                self._sources.report("hub", None)
                await asyncio.sleep(_CATCH_UP_PAUSE_SECONDS)
            return True
        return False

    async def _send_batch(self, began: float, is_last: bool) -> bool:
        """Returns whether there is more to send."""
        # Taken before the ends are read, so that a job which is not among these has its end there.
        running = self._history.running()
        self._due = {key: self._due[key] for key in self._due.keys() & running.keys()}
        resting = {key for key, due in self._due.items() if due.not_before > began}
        due = {key: running[key] for key in running.keys() - resting}
        outgoing, error = await self._history.read(lambda store: next_batch(store, due.values()))
        self._take_status(outgoing, self._status.sent_time)
        batch = Batch(
            node=self._node(),
            history=outgoing.history,
            after=outgoing.after,
            up_to=outgoing.up_to,
            parcels=list(outgoing.parcels.values()),
            running=None if outgoing.has_more_ends else list(running),
            gaps=outgoing.gaps,
            complete_from=outgoing.complete_from,
            is_last=is_last,
        )
        receipt = await self._post(batch)
        left, _ = await self._history.read(lambda store: acknowledge(store, batch.up_to, receipt))
        self._tell_of(receipt.gaps)
        if error and not self._history.error:  # one record is unreadable
            self._sources.report_once("hub_records", error)
        self._take_status(left, time.time())
        for key in due.keys() & outgoing.parcels:
            self._due[key] = self._next_due(is_new=key not in self._due)
        return outgoing.is_full or outgoing.has_more_ends or receipt.position != batch.up_to

    def _next_due(self, *, is_new: bool) -> _Due:
        interval, now = self._settings.interval, time.monotonic()
        seconds = min(interval, YOUNG_JOB_SECONDS) if is_new else interval * uniform(0.9, 1)
        return _Due(now + seconds / 2, now + seconds)

    async def _post(self, batch: Batch) -> Receipt:
        headers = {"content-type": MEDIA_TYPE, NODE_HEADER: quote(batch.node.host)}
        request = Request("/v1/upload", headers, msgspec.msgpack.encode(batch))
        response = await self._hub.ask(self._settings, request, self._pool, TIMEOUT_SECONDS)
        try:
            if response.status != 200:
                raise ValueError(response.error)
            return msgspec.msgpack.decode(response.body, type=Receipt)
        except ValueError as error:
            raise SourceError(f"the hub at {response.url}: {error}") from None

    def _node(self) -> NodeState:
        snapshot = self._snapshot()
        if not snapshot.host:
            raise SourceError("this node's name is unknown; set host in the config")
        capacity, problems = snapshot.capacity, snapshot.health.problems if snapshot.health else ()
        load = msgspec.convert(snapshot.node, NodeLoad, from_attributes=True)
        return NodeState(
            host=snapshot.host,
            cluster=capacity.cluster or next(iter(capacity.scheduler_clusters.values()), None),
            node_name=snapshot.config.controller.node_name,
            version=__version__,
            interval_seconds=self._settings.interval,
            problems=tuple(map(message_of, problems[:100])),
            failed_sources=tuple(name for name in snapshot.node_failures if name != "hub"),
            load=replace(load, gpus=snapshot.topology and snapshot.topology.gpus),
            advice=msgspec.json.encode(snapshot.config.advice) if self._settings.login else None,
        )

    def _take_status(self, state: Outgoing, sent_time: float | None) -> None:
        new = set(state.gaps) - set(self._status.gaps) if self._status.unsent is not None else ()
        self._tell_of(gap for gap in new if gap.cause == "unsent")
        self._status = UploadStatus(sent_time, state.unsent, tuple(state.gaps))

    def _tell_of(self, gaps: Iterable[Gap]) -> None:
        for gap in gaps:
            self._sources.report_once("hub_records", describe_gap(gap))
