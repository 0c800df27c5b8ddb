"""A real hub in a process of its own, a PostgreSQL server for it, and batches made to order."""

import json
import os
import shutil
import socket
import ssl
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from http.client import HTTPSConnection
from itertools import count
from pathlib import Path

import msgspec

from agent.records import Batch, NodeState, Parcel, Position, Receipt
from agent.runs.document import Document, pack
from agent.runs.job_line import line_of
from agent.runs.run import record_of
from tests.support.running import COMMAND, ENV, exchange, node_agent, until

NOBODY = 65534


def postgresql_programs():
    """Debian keeps them out of the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=0
    )
    return Path(found).parent if found else None


class PostgreSQL:
    """It listens only on a socket in its own directory, and never runs as root."""

    def __init__(self, directory, settings):
        self.directory, self._names = directory, count()
        self._user = (
            {"user": NOBODY, "group": NOBODY, "extra_groups": []} if not os.geteuid() else {}
        )
        self._settings = ["-c", "listen_addresses=", "-k", directory, *settings]
        if self._user:
            os.chown(directory, NOBODY, NOBODY)
        initdb = [postgresql_programs() / "initdb", "-N", "-A", "trust", "-U", "hub", "-E", "UTF8"]
        options = {"cwd": directory, "check": True, "stdout": subprocess.DEVNULL}
        subprocess.run([*initdb, "--locale=C", "-D", directory / "data"], **options | self._user)
        self.start()

    def start(self):
        import psycopg

        def answers():
            with suppress(psycopg.OperationalError):
                return self.execute("SELECT 1")

        with open(self.directory / "log", "ab") as log:
            argv = [postgresql_programs() / "postgres", "-D", "data", *self._settings]
            self.process = subprocess.Popen(argv, cwd=self.directory, stderr=log, **self._user)
        until(answers, "PostgreSQL to start")

    def stop(self):
        self.process.send_signal(2)  # its fast shutdown
        self.process.wait()

    def execute(self, statement):
        import psycopg

        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            return bool(connection.execute(statement))

    def new_database(self):
        self.execute(f"CREATE DATABASE {(name := f'hub{next(self._names)}')}")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://hub@/{name}?host={self.directory}"


@contextmanager
def postgresql_server(*settings, under="/tmp"):
    with tempfile.TemporaryDirectory(prefix="hub-pg-", dir=under) as directory:
        server = PostgreSQL(Path(directory), settings)
        try:
            yield server
        finally:
            server.stop()


class Hub:
    def __init__(self, state, database=None, settings="", env=None):
        self.state, self.socket = state, state / "hub.sock"
        self.config, self.errors = state.with_suffix(".yaml"), state.with_suffix(".log")
        self.config.write_text(settings if "sacct:" in settings else f"sacct: false\n{settings}")
        self._env, self.process = ENV | (env or {}), None
        self._flags = ["--state", state, "--config", self.config]
        self.start("--listen", "127.0.0.1:0", *(["--database", database] if database else []))
        self.port = int(json.loads((state / "hub.json").read_text())["listen"].split(":")[1])

    def start(self, *flags):
        """With no flags, it has the address and the database that it had before."""

        def serves():
            assert self.process.poll() is None, self.errors.read_text()
            return self.errors.read_text().count(" serves ") > starts

        with self.errors.open("ab") as errors:
            starts = self.errors.read_text().count(" serves ")
            argv = [*COMMAND, "hub", "run", *self._flags, *flags]
            self.process = subprocess.Popen(argv, env=self._env, stderr=errors)
        until(serves, "the hub to serve", timeout=120)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def command(self, action, *arguments):
        flags = self._flags[:2] if action in ("status", "rotate") else self._flags
        return node_agent("hub", action, *flags, *arguments)

    def ask(self, route):
        status, body = exchange(self.socket, f"GET /v1/{route} HTTP/1.0\r\n\r\n".encode())
        return status, json.loads(body)

    def get(self, route):
        status, fields = self.ask(route)
        assert status == 200, fields
        return fields

    def ends(self):
        """The closing record of each run that is over."""
        page = {"next": ""}
        while page["next"] is not None:
            page = self.get(f"history?after={page['next']}")
            yield from page["jobs"]

    def ended(self):
        return sorted((job["job"], job["host"]) for job in self.ends())

    def secret(self, role="node"):
        return (self.state / f"{role}.secrets").read_text().split()[0]

    def request(self, target, body=None, *, secret=None, **headers):
        """The status and the body of the reply over TLS."""
        context = ssl.create_default_context(cafile=self.state / "hub.crt")
        context.check_hostname = False
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers["authorization"] = f"Bearer {self.secret() if secret is None else secret}"
        with closing(HTTPSConnection("127.0.0.1", self.port, context=context, timeout=60)) as https:
            https.request("GET" if body is None else "POST", target, body, headers)
            with https.getresponse() as reply:
                return reply.status, reply.read()

    def send(self, *runs, **fields):
        """Each run in the name of its own host. Returns the last receipt."""
        for host in dict.fromkeys(run.host for run in runs):
            own = [parcel_of(run) for run in runs if run.host == host]
            receipt = self.post(batch_of(host, own, **fields))
        return receipt

    def post(self, batch):
        status, body = self.request("/v1/upload", msgspec.msgpack.encode(batch))
        assert status == 200, body
        return msgspec.msgpack.decode(body, type=Receipt)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)


@contextmanager
def hub_for(directory):
    """A hub that the agent whose config is in `directory` has joined."""
    hub = Hub(directory / "hub")
    try:
        joined = hub.command("join", "--into", directory)
        assert joined.returncode == 0, joined.stderr
        yield hub
    finally:
        hub.kill()


def document_of(run):
    """A run that is `running` has the closing record of its last sample."""
    job = run.job
    if run.running:
        job = record_of(msgspec.to_builtins(job) | {"event": "job_sample"})
    return Document(job=job, steps=run.steps, timeline=run.timeline)


def parcel_of(run):
    document = document_of(run)
    return Parcel(run.job.job, *line_of(document.job).span, pack(document))


def batch_of(host, parcels=(), node=(), **fields):
    state = NodeState(**{"host": host, "version": "0.3.0", "interval_seconds": 180} | dict(node))
    usual = {"node": state, "history": host, "after": Position(), "up_to": Position()}
    return Batch(**usual | {"parcels": list(parcels)} | fields)
