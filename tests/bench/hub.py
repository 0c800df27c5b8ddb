"""The hub on both databases: questions as it grows, ingest, a stampede, and the agent's memory."""

import asyncio
import os
import random
import resource
import ssl
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import msgspec
import psutil

from agent.daemon.upload import uploader
from agent.history.store import Entry, Store
from agent.hub.receiving import receive
from agent.hub.store.database import Database, in_lists, upsert
from agent.hub.store.ingest import arrival
from agent.hub.store.tables import documents, runs
from agent.hub.store.upkeep import catch_up
from agent.records import Batch, Parcel, Position
from tests.bench.hub_data import BUSIEST_UID, fill, generate
from tests.bench.measure import cost_of
from tests.support.hubs import Hub, batch_of, postgresql_server
from tests.support.nodes import MIB, Node
from tests.support.running import COMMAND, Daemon, until

LARGE = int(os.environ.get("HUB_RUNS", 1_000_000))
AGENTS, RUNS_OF_EACH = 5000, 5


def run(_, report):
    """It needs a real disk, since each commit waits for one."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        server = stack.enter_context(postgresql_server(under="/var/tmp"))
        files = (f"sqlite:///{directory}/{number}.db" for number in range(99))
        kinds = {"SQLite": lambda: next(files), "PostgreSQL": server.new_database}
        agents_memory(directory, report)
        for kind, new in kinds.items():
            ingest(kind, new, report)
            stampede(kind, Hub(directory / f"{kind}-busy", new()), report)
        urls = {kind: {size: new() for size in (LARGE, LARGE // 10)} for kind, new in kinds.items()}
        with ProcessPoolExecutor() as pool:
            work = ((url, size) for own in urls.values() for size, url in own.items())
            now = time.time()
            for each in [pool.submit(fill, url, size, now) for url, size in work]:
                each.result()
        for kind, own in urls.items():
            hubs = [Hub(directory / f"{kind}-{size}", url) for size, url in own.items()]
            for hub in hubs:
                stack.callback(hub.kill)
            questions(kind, *hubs, server.process if kind == "PostgreSQL" else None, report)


def cpu_seconds(*processes):
    """Their own, and their children's."""
    total = 0
    for parent in (psutil.Process(process.pid) for process in processes if process):
        for each in (parent, *parent.children()):
            with suppress(psutil.NoSuchProcess):
                total += sum(each.cpu_times()[:4])
    return total


def peak_bytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def questions(kind, large, small, server, report):
    def job_in(hub):
        """One of the busiest user's, who has a full list of recent jobs at both sizes."""
        listed = hub.get(f"history?user={BUSIEST_UID}&since=3d")["jobs"]
        return next(job["job"] for job in listed if job["nodes"] == 1)

    def cost(hub, *command):
        """The CPU time of the whole, and of the hub with its database, as a mean of ten."""
        argv, before = (
            [*COMMAND, *command, "--socket", hub.socket],
            cpu_seconds(hub.process, server),
        )
        own = min(cost_of(argv).seconds for _ in range(10))
        served = (cpu_seconds(hub.process, server) - before) / 10
        return own + served, served

    asked = (small, "report", job_in(small)), (large, "report", job_in(large))
    asked += (
        (large, "usage", "--since", "365d", "--until", "1h"),
        (large, "usage", "--since", "360d", "--by", "account"),
    )
    rounds = [[cost(*each) for each in asked] for _ in range(3)]
    few, many, by_user, by_account = (
        [min(part) for part in zip(*own, strict=True)] for own in zip(*rounds, strict=True)
    )
    for part, whose in enumerate(
        ("the command, the hub and the database", "the hub and the database alone")
    ):
        detail = f"{1000 * many[part]:.0f} ms against {1000 * few[part]:.0f} ms"
        name = f"{kind}: a report at {LARGE:,} runs against a tenth of those; {whose}"
        report.at_most(name, many[part] / few[part], 1.2, detail)
    year = max(by_user, by_account)
    name = f"{kind}: a year's `usage` against a report"
    report.at_most(
        f"{name}; the command, the hub and the database",
        year[0] / many[0],
        5,
        f"{1000 * year[0]:.0f} ms",
    )
    report.add(
        f"{name}; the hub and the database alone", year[1] / many[1], f"{1000 * year[1]:.0f} ms"
    )


def parcels_of(made):
    return [Parcel(d.job.job, d.job.start_time, d.job.end_time, packed) for _, d, packed in made]


def ingest(kind, new_database, report):
    """Batches of 100, each committed. The plain loop has its rows ready made."""
    now, seconds = time.time(), dict.fromkeys(("plain", "hub", "sums"), 0)
    with (
        closing(Database(new_database(), may_be_new=True)) as plain,
        closing(Database(new_database(), may_be_new=True)) as hubs,
    ):
        plain.migrate(), hubs.migrate()
        for number, made in enumerate(in_lists(generate(30_000, now), 100)):
            rows = [
                {"id": 100 * number + at, **arrival("n1", *each[1:], now).row}
                for at, each in enumerate(made)
            ]
            packed = [
                {"run": row["id"], "ended": row["ended"], "packed": each[2]}
                for row, each in zip(rows, made, strict=True)
            ]
            body = msgspec.msgpack.encode(batch_of("n1", parcels_of(made)))
            began = time.perf_counter()
            with plain.writing() as db:
                upsert(db, runs, rows), upsert(db, documents, packed)
            between = time.perf_counter()
            receive(hubs, msgspec.msgpack.decode(body, type=Batch), secret_digest="")
            seconds["plain"] += between - began
            seconds["hub"] += time.perf_counter() - between
        began = time.perf_counter()
        catch_up(hubs)
        seconds["sums"] = time.perf_counter() - began
    rates = f"{30_000 / seconds['hub']:,.0f} runs a second against {30_000 / seconds['plain']:,.0f}"
    name = f"{kind}: the time of ingest against a plain loop of its upserts"
    report.at_most(name, seconds["hub"] / seconds["plain"], 2, rates)
    whole = seconds["hub"] + seconds["sums"]
    report.add(
        f"{name}, with the sums that follow",
        whole / seconds["plain"],
        f"{30_000 / whole:,.0f} runs a second",
    )


def stampede(kind, hub, report):
    """Each agent has its own address, and an agent's patience. One in twenty loses a reply."""
    context = ssl.create_default_context(cafile=hub.state / "hub.crt")
    context.check_hostname = False
    secret, pick = hub.secret(), random.Random(1)

    async def post(number, body):
        address = f"127.1.{number // 250}.{number % 250 + 1}", 0
        patience = {"ssl_handshake_timeout": uploader.TIMEOUT_SECONDS / 3, "local_addr": address}
        reader, writer = await asyncio.open_connection(
            "127.0.0.1", hub.port, ssl=context, **patience
        )
        head = f"POST /v1/upload HTTP/1.0\r\nauthorization: Bearer {secret}\r\n"
        try:
            writer.write(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
            return b" 200 " in await reader.readline()
        finally:
            writer.transport.abort()

    async def agent(number, body):
        retry, left = uploader.PAUSE_SECONDS, 1 + (number % 20 == 0)
        while left:
            with suppress(OSError):
                left -= await asyncio.wait_for(post(number, body), uploader.TIMEOUT_SECONDS)
            retry = min(2 * retry, uploader.MAX_RETRY_SECONDS)
            await asyncio.sleep(pick.uniform(retry / 2, retry) if left else 0)

    async def all_together(bodies):
        await asyncio.wait_for(asyncio.gather(*(agent(*each) for each in enumerate(bodies))), 900)

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    made = in_lists(generate(AGENTS * RUNS_OF_EACH, time.time()), RUNS_OF_EACH)
    batches = (
        batch_of(f"n{n}", parcels_of(own), up_to=Position(5, "k")) for n, own in enumerate(made)
    )
    bodies, began = list(map(msgspec.msgpack.encode, batches)), time.monotonic()
    try:
        asyncio.run(all_together(bodies))
        seconds = time.monotonic() - began
        groups = until(
            lambda: (a := hub.get("usage?by=cluster"))["problem"] is None and a["groups"]
        )
        assert (groups[0]["runs"], len(hub.get("hub")["nodes"])) == (AGENTS * RUNS_OF_EACH, AGENTS)
        detail = f"{groups[0]['runs']:,} runs, each stored once, in {seconds:.0f} s"
        name = f"{kind}: the hub's peak MiB when {AGENTS:,} agents come together"
        report.at_most(name, peak_bytes(hub.process) / MIB, 300, detail)
    finally:
        hub.kill()


def agents_memory(directory, report):
    """With 64 jobs running, and 3,000 ended ones to send."""
    node, hub, peaks = Node(directory / "root", cpus=64), Hub(directory / "hub"), {}
    for job in range(64):
        node.job(job, cpus=str(job)).set(cpu_seconds=1, used=MIB).steps(2)
    for name in ("alone", "joined"):
        (own := directory / name).mkdir()
        with closing(Store(str(own / "history.db"))) as store:
            made = [document for _, document, _ in generate(3000, time.time(), first_job=100)]
            ends = (e for d in made for e in (*map(Entry, d.steps), Entry(d.job, d.timeline)))
            store.write((), store.write(ends, None, 0), 0)
        if name == "joined":
            hub.command("join", "--into", own)
        daemon = Daemon(
            own, node, f"history: {{file: {own}/history.db}}\nhub: {{interval: 1s}}", 0.5
        )
        daemon.wait_until_serving()
        if name == "joined":
            until(lambda: len(hub.get("jobs")["jobs"]) == 64, "all of it", timeout=120)
        daemon.ticks(20)
        peaks[name] = peak_bytes(daemon.process) / MIB
        daemon.stop()
    hub.kill()
    detail = f"{peaks['joined']:.1f} against {peaks['alone']:.1f}"
    report.at_most(
        "MiB that uploading adds to an agent's peak", peaks["joined"] - peaks["alone"], 6, detail
    )
