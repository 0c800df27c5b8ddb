"""The daemon's life: start, tick, reload, stop."""

import asyncio
import os
import resource
import signal
import socket
import time
from collections.abc import Coroutine
from itertools import count

import psutil

from agent import __version__, paths
from agent.config import Config, Origin
from agent.config.fixed import keep_fixed_settings
from agent.config.layers import Merged
from agent.daemon import descriptors
from agent.daemon.accounting import LsfFollower
from agent.daemon.alerts import Alerts
from agent.daemon.http.access import Access
from agent.daemon.http.exporter import Exporter
from agent.daemon.http.relay import Relay
from agent.daemon.http.routes import Routes
from agent.daemon.output.destination import STDOUT, Destination
from agent.daemon.output.journal import LineBudget, Samples, is_journal
from agent.daemon.output.log import Log
from agent.daemon.output.outbox import Outbox
from agent.daemon.recorder import Recorder
from agent.daemon.schedule import Aligned, Schedule
from agent.daemon.upload.connection import Hub
from agent.daemon.upload.uploader import Uploader
from agent.errors import AgentError, printable
from agent.formats.cron import parse_cron
from agent.formats.units import MIB
from agent.monitor.monitor import Monitor
from agent.node.root import Root
from agent.records import (
    AgentStarted,
    AgentStopped,
    ConfigRejected,
    ConfigReloaded,
    DaemonStatus,
    Record,
)
from agent.runtime.allocator import use_one_arena
from agent.runtime.sources import Sources
from agent.runtime.systemd import Systemd
from agent.runtime.threads import ThreadPool
from agent.serving.listener import listening
from agent.serving.server import Server

FLUSH_SECONDS = 2.0
LAST_UPLOAD_SECONDS = 3.0
RELOAD_SECONDS = 10.0

_FIRST_PROBE_SECONDS = 0.5  # how long the first tick waits to learn the number of GPUs
_LAST_WRITE_SECONDS = 0.25  # of FLUSH_SECONDS, for a write that is under way to end
_FOLLOWERS_SECONDS = 0.5  # after the flush, for the followers to read the last line


async def run(origin: Origin) -> None:
    """Run until SIGTERM or SIGINT. Raises `UsageError` if it cannot start."""
    use_one_arena()
    signals = _Signals()
    merged = origin.merged()
    Root(merged.config.root).require_node()
    with listening(merged.config.socket.path) as listener:
        await _Service(origin, merged).run(listener, signals)


async def run_once(origin: Origin) -> None:
    """Print the topology and one tick."""
    config = origin.load()
    outbox = Outbox(Destination(None), capacity=2**40)
    log = Log(outbox, host=lambda: monitor.host)
    log.capture_logging()
    monitor: Monitor = Monitor(config, log.emit)
    await monitor.once()
    if not outbox.flush(timeout=None) and not outbox.reader_has_left:
        raise AgentError(f"cannot write to {outbox.error}")


class _Signals:
    def __init__(self) -> None:
        self.stop: asyncio.Queue[signal.Signals] = asyncio.Queue()
        self.reload = asyncio.Event()
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self.stop.put_nowait, number)
        loop.add_signal_handler(signal.SIGHUP, self.reload.set)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGHUP, signal.SIGTERM))


class _Service:
    def __init__(self, origin: Origin, merged: Merged) -> None:
        config, self._config_warning = merged.config, merged.warning
        self._origin = origin
        self._systemd = Systemd()
        sources = Sources(self._emit)
        self._recorder = recorder = Recorder(
            config, sources, lambda: self._monitor.host, lambda *past: self._monitor.remember(*past)
        )
        self._history, self._outbox, self._log = recorder.history, recorder.outbox, recorder.log
        self._alerts = Alerts(self._history.timeline_of)
        self._monitor: Monitor = Monitor(
            config, self._emit, watch=True, sources=sources, store=self._history.add
        )
        self._monitor.root.descriptors = descriptors.raise_limit()
        self._access = Access(config.socket.group, sources)
        self._uploader = Uploader(hub := Hub(), self._history, self._monitor.snapshot, sources)
        self._routes = Routes(
            lambda: self._monitor.snapshot(self._status()),
            self._log.feed,
            self._history,
            self._monitor.read_afresh,
            Relay(hub),
        )
        self._exporter = Exporter(self._routes.answer, self._monitor.sources)
        self._lsf = LsfFollower(self._monitor, self._outbox, self._emit_at_once)
        self._schedule = Schedule()
        self._has_journal = is_journal(STDOUT)
        self._budget = LineBudget(time.monotonic())
        self._config_pool = ThreadPool()
        self._config_file = origin.current_file()
        self._config_error: str | None = None
        self._reloads = 0
        self._ticks = count()
        self._started_at = time.monotonic()

    @property
    def _config(self) -> Config:
        return self._monitor.config

    async def run(self, listener: socket.socket, signals: _Signals) -> None:
        self._log.capture_logging()
        await self._start()
        server = Server(self._access.viewer, self._routes.answer)
        tasks = (
            asyncio.create_task(server.serve(listener)),
            asyncio.create_task(self._systemd.feed_watchdog(lambda: not self._monitor.is_stale)),
            asyncio.create_task(self._recorder.follow_log()),
            asyncio.create_task(self._recorder.keep_history()),
            follower := asyncio.create_task(self._lsf.follow()),
            uploader := asyncio.create_task(self._uploader.keep_sending()),
            reloader := asyncio.create_task(self._reload_when(signals.reload)),
        )
        self._systemd.ready("sampling")
        stop = asyncio.create_task(signals.stop.get())
        done, pending = await asyncio.wait([stop, *tasks], return_when=asyncio.FIRST_COMPLETED)
        self._systemd.stopping()
        reloader.cancel()
        follower.cancel()
        uploader.cancel()
        await self._stop(stop.result().name if stop in done else None)
        await self._log.feed.finish(_FOLLOWERS_SECONDS)
        for task in pending:
            task.cancel()
        await asyncio.wait(pending)
        for task in done:
            task.result()  # a part that has crashed takes the daemon down, for systemd to restart

    async def _start(self) -> None:
        self._log.emit(
            AgentStarted(
                version=__version__,
                pid=os.getpid(),
                root=printable(self._monitor.root.path),
                socket=printable(self._config.socket.path),
                config_file=self._config_file and printable(self._config_file),
                interval_seconds=self._config.interval,
            )
        )
        first_probe = self._schedule.run("topology", self._monitor.probe)
        await self._recorder.flush()
        await asyncio.wait([first_probe], timeout=_FIRST_PROBE_SECONDS)
        await self._tick()
        self._set_timetable()

    async def _stop(self, stop_signal: str | None) -> None:
        self._schedule.stop()
        jobs = self._monitor.snapshot().workload.job_samples
        # A job between two steps has held the node until now, which only its sample can show.
        keys = {job.job_key for job in jobs if job.cgroup_offsets}
        self._history.add(self._monitor.read_afresh(keys))
        self._monitor.close()
        await _at_most(LAST_UPLOAD_SECONDS, self._uploader.finish())
        deadline = time.monotonic() + FLUSH_SECONDS
        await _at_most(FLUSH_SECONDS / 4, self._recorder.save())
        # This also makes room for `lines_dropped` and the last line.
        is_all_logged = self._outbox.flush(deadline - FLUSH_SECONDS / 2 - time.monotonic())
        closing = self._recorder.close(is_all_logged=is_all_logged)
        await _at_most(FLUSH_SECONDS / 4, self._lsf.save(), closing)
        self._history.report_unstored()
        self._log.emit_last(AgentStopped(signal=stop_signal, lines_dropped=self._outbox.dropped))
        self._outbox.flush(deadline - _LAST_WRITE_SECONDS - time.monotonic())
        self._outbox.close(_LAST_WRITE_SECONDS)

    def _emit(self, *records: Record) -> None:
        self._budget.spend(len(records))
        self._recorder.emit(*records)
        if len(records) == 1:
            self._alerts.note(records[0])
            self._uploader.note(records[0])

    def _emit_at_once(self, *records: Record) -> None:
        """For LSF's lines, which do not wait for the history."""
        self._budget.spend(len(records))
        self._log.emit(*records)

    def _set_timetable(self) -> None:
        topology = self._config.topology
        interval = self._config.interval
        self._schedule.set(
            "tick", self._tick, Aligned(interval) if self._config.align else interval
        )
        when = parse_cron(topology.cron) if topology.cron else topology.interval
        self._schedule.set("topology", self._monitor.probe, when)

    async def _tick(self) -> None:
        output, tick = self._config.output, next(self._ticks)
        steps_every, jobs_every = output.step_samples_every, output.job_samples_every
        jobs_every = steps_every if jobs_every is None else jobs_every
        self._monitor.sources.report("output", self._outbox.error)
        self._monitor.sources.report("config", self._config_warning)
        self._access.check_group()
        with self._log.feed.tick():
            jobs = await self._monitor.tick(
                job_lines=jobs_every > 0 and tick % jobs_every == 0 and self._has_room("jobs"),
                step_lines=steps_every > 0 and tick % steps_every == 0 and self._has_room("steps"),
            )
        self._history.add([*jobs.job_samples, *jobs.step_samples])
        with self._monitor.sources.collect("alerts"):
            for line in self._alerts.check(jobs, self._config.advice, time.monotonic()):
                self._emit(line)
        await self._exporter.listen_on(self._config.metrics.listen)
        if self._monitor.needs_probe:
            self._schedule.run("topology", self._monitor.probe)

    def _has_room(self, samples: Samples) -> bool:
        output = self._config.output
        limit = output.journal_lines if self._has_journal and not output.file else 0
        return self._budget.allows(samples, limit, time.monotonic())

    async def _reload_when(self, wanted: asyncio.Event) -> None:
        while await wanted.wait():
            wanted.clear()
            self._systemd.reloading()
            try:
                await self._reload()
                self._config_error = None
            except AgentError as error:
                self._config_error = str(error)
                self._log.emit(ConfigRejected(error=str(error)))
            self._reloads += 1
            refusal = f"; reload refused: {self._config_error}" if self._config_error else ""
            self._systemd.ready(f"sampling{refusal}")

    async def _reload(self) -> None:
        def read() -> tuple[str | None, Merged, Destination | None]:
            merged = self._origin.merged()
            log = merged.config.output.file
            destination = Destination(log) if log != self._config.output.file else None
            return self._origin.current_file(), merged, destination

        place = self._config_file or paths.CONFIG
        file, wanted, destination = await self._config_pool.within(RELOAD_SECONDS, place, read)
        config, needs_restart = keep_fixed_settings(wanted.config, self._config)
        await self._access.trust(config.socket.group)
        self._config_file, self._config_warning = file, wanted.warning
        self._monitor.configure(config)
        self._history.config = config
        self._lsf.wake()
        self._uploader.wake()
        self._outbox.capacity = config.output.buffer * MIB
        if destination:
            self._outbox.redirect(destination)
        self._log.emit(
            ConfigReloaded(config_file=file and printable(file), needs_restart=needs_restart)
        )
        self._set_timetable()
        # A run that is under way has the old settings.
        self._schedule.run("topology", self._monitor.probe, afresh=True)
        await asyncio.wait([self._schedule.run("tick", self._tick, afresh=True)])

    def _status(self) -> DaemonStatus:
        process = psutil.Process()
        return DaemonStatus(
            pid=process.pid,
            run_id=self._log.run_id,
            config_file=self._config_file and printable(self._config_file),
            history_file=self._history.file and printable(self._history.file),
            uptime_seconds=round(time.monotonic() - self._started_at, 1),
            interval_seconds=self._config.interval,
            cpu_seconds=round(sum(process.cpu_times()[:4]), 2),  # its own and its children's
            rss_bytes=process.memory_info().rss,
            descriptor_limit=resource.getrlimit(resource.RLIMIT_NOFILE)[0],
            lines_dropped=self._outbox.dropped,
            output_error=self._outbox.error,
            reloads=self._reloads,
            config_error=self._config_error,
            upload=self._uploader.status,
        )


async def _at_most(seconds: float, *calls: Coroutine[None, None, None]) -> None:
    _, late = await asyncio.wait([asyncio.create_task(call) for call in calls], timeout=seconds)
    for task in late:
        task.cancel()
