"""The limits of what the hub takes over TLS."""

import json
import socket
from contextlib import ExitStack, suppress

import msgspec
import pytest

from agent.hub import tls
from agent.records.uploads import MAX_BATCH_BYTES
from tests.support.hubs import batch_of, parcel_of
from tests.support.records import run
from tests.support.running import until


@pytest.fixture
def hub(start_hub):
    return start_hub()


def refusal(reply):
    return reply[0], json.loads(reply[1])["error"]


def test_nothing_is_taken_or_told_without_a_secret(hub):
    batch = msgspec.msgpack.encode(batch_of("n1", [parcel_of(run())]))
    for secret in ("", "0" * 64, "é", hub.secret()[:-1]):
        assert hub.request("/v1/upload", batch, secret=secret)[0] == 401
        assert hub.request("/v1/usage", secret=secret, x_viewer_uid="0")[0] == 401
    assert hub.ended() == []


def test_a_compute_nodes_secret_reads_nothing_whoever_it_claims_to_be(hub):
    hub.send(run())
    claims = {"x_viewer_uid": "0", "x_viewer_sees_all": "yes"}
    for route in ("runs?job=7", "usage", "history", "jobs", "latest", "recent?name=x", "hub"):
        assert hub.request(f"/v1/{route}", **claims)[0] == 403
        assert hub.request(f"/v1/{route}", secret=hub.secret("login"), **claims)[0] == 200
    assert refusal(hub.request("/v1/usage", secret=hub.secret("login")))[0] == 400


def test_a_request_that_is_too_large_or_no_batch_is_refused_with_the_cause(hub):
    size = {"content_length": str(MAX_BATCH_BYTES + 1)}
    assert refusal(hub.request("/v1/upload", b"", **size)) == (
        413,
        "the batch is over the limit of 2 MiB",
    )
    with suppress(OSError):  # it may hang up before the last piece is sent
        assert hub.request("/v1/upload", iter([bytes(MAX_BATCH_BYTES), b"x"]))[0] == 413
    for body in (b"\xc1", b"\x91" * 100_000, msgspec.msgpack.encode(batch_of("n" * 300))):
        status, error = refusal(hub.request("/v1/upload", body))
        assert (status, error[:12]) == (400, "not a batch:")
    assert refusal(hub.request("/v1/a/b")) == (404, "no such route or method")
    assert hub.request("/v1/usage?" + "x" * 20_000, secret=hub.secret("login"), x_viewer_uid="0")[
        0
    ] in (400, 431)


def test_a_newer_nodes_batch_is_taken(hub):
    batch = msgspec.to_builtins(batch_of("n1", [parcel_of(run())]), builtin_types=[bytes])
    batch["node"]["watts"] = batch["parcels"][0]["seal"] = batch["weather"] = 3
    assert hub.request("/v1/upload", msgspec.msgpack.encode(batch))[0] == 200
    assert hub.ended() == [("7", "n1")]


def test_too_many_requests_cost_only_their_sender(hub):
    def ask(uid):
        return hub.request("/v1/none", secret=hub.secret("login"), x_viewer_uid=uid)

    for send in (lambda: ask("1001"), lambda: hub.request("/v1/upload", b"x", secret="x")):
        until(lambda: send()[0] == 429, "the limit", timeout=120)  # noqa: B023
    assert ask("1002")[0] == 404
    hub.send(run())


def test_connections_that_say_nothing_keep_no_other_address_out(hub):
    with ExitStack() as stack:
        for _ in range(2 * tls.MAX_CONNECTIONS):
            address = ("127.0.0.1", hub.port)
            last = stack.enter_context(socket.create_connection(address, 30, ("127.0.0.2", 0)))
        assert last.recv(1) == b""
        hub.send(run())
    with hub.connect() as plain, suppress(ConnectionResetError):
        plain.sendall(b"GET /v1/usage HTTP/1.0\r\n\r\n")
        assert b"groups" not in plain.recv(4096)
    assert hub.ended() == [("7", "n1")]
