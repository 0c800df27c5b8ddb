"""A year of a cluster's runs: 2,000 users in a Zipf distribution, 20 minutes at the median."""

import math
import random
import time
import zlib
from contextlib import closing
from itertools import accumulate

import msgspec
from msgspec.structs import replace

from agent.hub.settings import Settings
from agent.hub.store.database import Database, in_lists
from agent.hub.store.ingest import arrival, store_runs
from agent.hub.store.upkeep import keep_up
from agent.records import Point
from agent.runs.document import Document
from tests.support.advice import job, step
from tests.support.nodes import GIB

YEAR = 365 * 86400
USERS = 2000
BUSIEST_UID = "10000"

_WEIGHTS = list(accumulate(1 / rank for rank in range(1, USERS + 1)))
_PROGRAM = {"processes": 1, "threads": 8, "cpu_seconds": 9.5, "mem_peak_bytes": GIB}


def generate(count, now, first_job=1):
    """Each run's host, document and packed form. One job in ten has four nodes."""
    pick, made = random.Random(first_job), 0
    usual = job(programs=[{"name": name, **_PROGRAM} for name in ("app", "bash")]).job
    steps = step("batch"), step(0)
    for number in range(first_job, 2**32):
        (user,) = pick.choices(range(USERS), cum_weights=_WEIGHTS)
        seconds = round(min(14 * 86400, pick.lognormvariate(math.log(1200), 2)), 3)
        end, kind = round(now - YEAR * (1 - made / count), 3), pick.randrange(3)
        shared = {
            "job": str(number),
            "uid": str(10000 + user),
            "user": f"user{user}",
            "cluster": "big",
            "start_time": end - seconds,
            "read_time": end,
            "end_time": end,
            "wall_seconds": seconds,
        }
        told = {"account": f"group{user // 10}", "partition": f"p{pick.randrange(4)}"}
        told |= {"name": f"work{kind}", "program": f"app{(user + kind) % 200}"}
        nodes, first = 4 if pick.random() < 0.1 else 1, pick.randrange(1000)
        for node in range(first, first + nodes):
            if (made := made + 1) > count:
                return
            key, busy = f"{pick.getrandbits(64):016x}", pick.uniform(0, 8)
            own = shared | {"job_key": key, "cpu_seconds": round(busy * seconds, 3)}
            points = max(1, min(120, int(seconds / 30)))
            ages = (seconds * part / points for part in range(1, points + 1))
            document = Document(
                job=replace(usual, nodes=nodes, **own, **told),
                steps=tuple(replace(each, step_key=key + each.step, **own) for each in steps),
                timeline=tuple(Point(end - seconds + age, busy * age // 1, GIB) for age in ages),
            )
            yield f"n{node}", document, zlib.compress(msgspec.json.encode(document), 1)


def fill(url, count, now):
    with closing(Database(url, may_be_new=True)) as database:
        database.migrate()
        for some in in_lists(generate(count, now), 5000):
            with database.writing() as db:
                store_runs(db, [arrival(*each, now) for each in some])
        if url.startswith("postgres"):
            analyze(database)
        keep_up(database, Settings(), time.time(), closes_runs=False)
        if url.startswith("postgres"):
            analyze(database)


def analyze(database):
    """As autovacuum would have, had the year taken a year."""
    with database.writing() as db:
        db.exec_driver_sql("ANALYZE")
