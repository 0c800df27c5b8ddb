"""Each page against the command that gives the same as JSON, on a hub with 100,000 runs."""

import random
import ssl
import time
from contextlib import closing
from http.client import HTTPSConnection

from msgspec.structs import replace

from agent.hub.receiving import receive
from agent.hub.store.database import Database
from agent.hub.store.upkeep import catch_up
from agent.records import NodeIoPoint
from tests.bench.hub import cpu_seconds, peak_bytes
from tests.bench.hub_data import BUSIEST_UID, fill
from tests.bench.measure import best_of, cost_of
from tests.support.advice import job, step
from tests.support.hubs import Hub, batch_of, parcel_of
from tests.support.nodes import GIB, MIB
from tests.support.records import HOUR
from tests.support.running import COMMAND

RUNS, WIDTH = 100_000, 5000
WIDE, ARRAY = 900_000, 910_000


def with_energy_and_io(run):
    def filled(point):
        seconds = point.time - run.job.start_time
        moved = int(seconds * 31_415_926)
        io = NodeIoPoint(seconds, 9 * moved, seconds, moved, int(seconds * 271))
        return replace(point, energy_joules=round(seconds * 612.3, 1), io_bytes=moved, node_io=io)

    return replace(run, timeline=tuple(map(filled, run.timeline)))


def add_wide_jobs(url, now):
    """A job on every node, with a whole timeline on each, and an array with a task on each."""
    chance, when = random.Random(1), {"start": now - 2 * HOUR, "cluster": "big"}
    with closing(Database(url)) as database:
        for node in range(WIDTH):
            load = chance.gauss(7, 0.4) if node % 700 else 1
            own = {"host": f"cn{node:04}", "mem_needed_peak_bytes": int(load * GIB), **when}
            busy = [min(8, load + chance.gauss(0, 0.3)) for _ in range(120)]
            wide = with_energy_and_io(job(WIDE, busy=busy, nodes=WIDTH, name="wide", **own))
            steps = step(0, job=str(WIDE), cpu_seconds=wide.job.cpu_seconds, **own)
            task = job(ARRAY + node, array_id=f"{ARRAY}_{node}", busy=busy[:40], **own)
            parcels = map(parcel_of, (replace(wide, steps=(steps,)), task))
            receive(
                database,
                batch_of(own["host"], parcels, node={"interval_seconds": 86400}),
                secret_digest="",
            )
        catch_up(database)


def request(hub, target, method="GET", cookie=""):
    context = ssl.create_default_context(cafile=hub.state / "hub.crt")
    context.check_hostname = False
    with closing(HTTPSConnection("127.0.0.1", hub.port, context=context)) as connection:
        connection.request(method, f"/{target}", headers={"Cookie": cookie})
        with connection.getresponse() as reply:
            assert reply.status < 400, (target, reply.status)
            return reply.headers, reply.read()


def run(directory, report):
    url, now = f"sqlite:///{directory}/hub.db", int(time.time())
    fill(url, RUNS, now)
    add_wide_jobs(url, now)
    hub = Hub(directory / "hub", url)
    try:
        compare(hub, report)
    finally:
        hub.kill()


def compare(hub, report):
    headers, _ = request(hub, hub.get("link")["url"].rpartition("/")[2], "POST")
    cookie = headers["Set-Cookie"].partition(";")[0]
    listed = hub.get(f"history?user={BUSIEST_UID}&since=3d")["jobs"]
    usual = next(each["job"] for each in listed if each["nodes"] == 1)
    owned = f"jobs --ended --user {BUSIEST_UID}"
    pairs = {
        "a job": (f"job?id={usual}", f"report {usual}"),
        f"a job on {WIDTH:,} nodes": (f"job?id={WIDE}", f"report {WIDE}"),
        f"an array of {WIDTH:,} tasks": (f"job?id={ARRAY}", f"report {ARRAY}"),
        "a user's last 50 jobs": (f"jobs?user={BUSIEST_UID}", f"{owned} --since 2d"),
        "a month of those, by waste": (
            f"jobs?user={BUSIEST_UID}&since=30d&sort=unused",
            f"{owned} --since 30d --sort unused",
        ),
        "a year's usage": ("usage?since=365d", "usage --since 365d"),
        f"{WIDTH:,} nodes": ("nodes", "hub status"),
    }
    sizes = []
    for name, (target, command) in pairs.items():
        argv, turns = [*COMMAND, *command.split(), "--json", "--socket", hub.socket], 2
        turns *= 1 if "5,000" in name else 10
        sizes.append(len(request(hub, target, cookie=cookie)[1]))
        before = cpu_seconds(hub.process)
        for _ in range(turns):
            request(hub, target, cookie=cookie)
        page = ((between := cpu_seconds(hub.process)) - before) / turns
        own = min(cost_of(argv).seconds for _ in range(turns))
        served = (cpu_seconds(hub.process) - between) / turns
        detail = f"{1000 * page:.0f} ms, against {1000 * own:.0f} in the command and "
        detail += f"{1000 * served:.0f} in the hub; {sizes[-1] / 1000:.0f} kB"
        report.at_most(f"the page of {name} against `--json`", page / (own + served), 2, detail)
    report.at_most("the largest of those pages, in kB", max(sizes) / 1000, 300)
    report.add("the hub's peak memory, in MiB", peak_bytes(hub.process) / MIB)
    forms = (
        [*COMMAND, "report", usual, form, "--socket", hub.socket] for form in ("--html", "--json")
    )
    html, json = best_of(*forms)
    detail = f"{1000 * html.seconds:.0f} ms against {1000 * json.seconds:.0f}"
    report.at_most("`report --html` against `--json`", html.seconds / json.seconds, 2, detail)
