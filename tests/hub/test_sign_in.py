"""How a browser comes to be known: by a link, by a proxy, or through Open OnDemand."""

import json
import os
import runpy
import sqlite3
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import urlsplit
from wsgiref.util import setup_testing_defaults
from wsgiref.validate import validator

import pytest

from agent.hub.web.sign_ins import MAX_OF_A_PERSON, Person, SignIns
from tests.support.advice import job
from tests.support.hubs import NOBODY
from tests.support.pages import Read
from tests.support.records import BOB
from tests.support.running import node_agent
from tests.support.shared import PROJECT
from tests.support.skips import needs_root
from tests.support.users import ask_as

SECRET = "s" * 32


def visit(hub, url, method="GET", headers=()):
    """The status, the headers and the page. A relative `url` goes to the hub's TLS port."""
    place = urlsplit(url)
    if place.scheme == "http":
        connection = HTTPConnection(place.netloc)
    else:
        context = ssl.create_default_context(cafile=hub.state / "hub.crt")
        context.check_hostname = False
        connection = HTTPSConnection("127.0.0.1", hub.port, context=context)
    with closing(connection):
        connection.putrequest(method, f"/{place.path.lstrip('/')}?{place.query}")
        for header in headers:
            connection.putheader(*header)
        connection.endheaders()
        with connection.getresponse() as reply:
            return reply.status, reply.headers, Read(reply.read().decode())


def signed_in(hub, link):
    status, headers, _ = visit(hub, link, "POST")
    assert status == 303
    return [("Cookie", headers["Set-Cookie"].partition(";")[0])]


def test_a_link_works_once_and_looking_at_it_does_not_use_it_up(hub, cli):
    hub.send(job())
    link = cli("web", 7, "--socket", hub.socket).out.strip()
    assert link.startswith(f"https://127.0.0.1:{hub.port}/sign-in?token=")
    for _ in range(2):
        status, headers, page = visit(hub, link)
        assert (status, headers["Set-Cookie"], "Sign in as" in page.text) == (200, None, True)
    with ThreadPoolExecutor() as pool:
        replies = sorted(pool.map(lambda _: visit(hub, link, "POST"), range(4)), key=lambda r: r[0])
    assert [status for status, *_ in replies] == [303, 403, 403, 403]
    assert "node-agent web 7" in replies[1][2].text
    cookie, *attributes = replies[0][1]["Set-Cookie"].split("; ")
    assert sorted(attributes) == ["HttpOnly", "Max-Age=43200", "SameSite=lax", "Secure"]
    status, headers, page = visit(hub, replies[0][1]["Location"], headers=[("Cookie", cookie)])
    assert (status, "Job 7 of alice" in page.text) == (200, True)
    assert headers["Content-Security-Policy"].startswith("default-src 'none'; style-src 'sha256-")
    assert headers["Cache-Control"] == "no-store"


def test_a_link_lasts_two_minutes_and_a_session_twelve_hours(store, monkeypatch):
    sign_ins, person, now = SignIns(store.database, store.state), Person("1001"), time.time()

    def wait(seconds):
        monkeypatch.setattr(time, "time", lambda: now + seconds)

    wait(0)
    early, late = sign_ins.new_link(person), sign_ins.new_link(person)
    assert sign_ins.person_of(early, is_link=False) is None
    wait(119)
    session = sign_ins.use_link(early)
    wait(121)
    assert (sign_ins.use_link(late), sign_ins.use_link(session)) == (None, None)
    assert sign_ins.person_of(session, is_link=False) == person
    wait(120 + 12 * 3600)
    assert sign_ins.person_of(session, is_link=False) is None


def test_one_who_asks_for_many_links_loses_only_their_own_oldest(store):
    sign_ins = SignIns(store.database, store.state)
    links = [sign_ins.new_link(Person(uid)) for uid in ["1", *"2" * (MAX_OF_A_PERSON + 1)]]
    assert [bool(sign_ins.use_link(link)) for link in links[:3]] == [True, False, True]


def test_a_stranger_is_told_how_to_sign_in_and_nothing_else(start_hub):
    (hub := start_hub()).send(job())
    claims = [("Cookie", "node_agent_session=é"), ("X-Forwarded-User", "root")]
    claims += [("X-Proxy-Secret", ""), ("X-Viewer-Uid", "0"), ("X-Viewer-Sees-All", "yes")]
    for target in ("", "jobs", "job?id=7", "usage.csv", "nodes", "job?id=7;rm+-r+~"):
        status, _, page = visit(hub, target, headers=claims)
        command = "node-agent web 7" if target == "job?id=7" else "node-agent web"
        assert (status, f"{command} Copy" in page.text, "alice" in page.html) == (401, True, False)
    assert hub.request("/v1/link", x_viewer_uid="0")[0] == 403


def test_a_session_outlasts_a_restart_but_not_a_sign_out_or_a_new_secret(start_hub, tmp_path):
    hub = start_hub()
    one, other = (signed_in(hub, hub.get("link")["url"]) for _ in range(2))
    hub.kill()
    hub.start()
    assert visit(hub, "sign-out", "POST", [*one, ("Sec-Fetch-Site", "same-site")])[0] == 403
    assert visit(hub, "jobs", headers=one)[0] == 200
    assert visit(hub, "sign-out", "POST", one)[0] == 303
    assert [visit(hub, "jobs", headers=each)[0] for each in (one, other)] == [401, 200]

    token = other[0][1].partition("=")[2].encode()
    assert not any(token in file.read_bytes() for file in hub.state.glob("hub.db*"))
    assert hub.command("backup", tmp_path / "copy.db").returncode == 0
    with closing(sqlite3.connect(tmp_path / "copy.db")) as copy:
        assert copy.execute("SELECT * FROM sign_ins").fetchall() == []
    assert hub.command("rotate", "--login").returncode == 0
    assert visit(hub, "jobs", headers=other)[0] == 401


@needs_root
def test_a_link_gives_just_what_its_user_sees_on_the_login_node(start_hub, join):
    (hub := start_hub(None, f"slurm_user: {NOBODY}")).send(job(7), job(8, **BOB))
    login = join(hub, "login", "--login", config="socket: {group: '4000'}")
    for uid, groups, count in ((1001, [], 1), (1003, [], 0), (1003, [4000], 2), (NOBODY, [], 2)):
        (link,) = ask_as(login, uid, ["link"], groups=groups)
        *_, page = visit(hub, "jobs", headers=signed_in(hub, link["url"]))
        assert len(page.tables.get("Jobs", ())) == count


def test_a_proxy_is_believed_only_with_its_secret_and_may_keep_its_prefix(start_hub, save):
    file, url = save("secret", f"\ufeff{SECRET}\r\n"), "https://portal.example.org/hpc/jobs/"
    web = {"url": url, "proxy_header": "X-Forwarded-User", "proxy_secret_file": str(file)}
    (hub := start_hub(None, f"web: {json.dumps(web)}")).send(job(7, uid="0"), job(8, **BOB))
    user, secret = ("X-Forwarded-User", "root"), ("X-Proxy-Secret", SECRET)
    for target in ("jobs", "hpc/jobs/jobs"):
        *_, page = visit(hub, target, headers=[user, secret])
        assert [row["Job"].split()[0] for row in page.tables["Jobs"]] == ["7"]
        assert not any(link.address.startswith(("/", "http")) for link in page.links)
        assert "Sign out" not in page.text
    link = hub.get("link?job=7")["url"]
    assert link.startswith(f"{url}sign-in?")
    assert visit(hub, link, headers=[user, secret])[1]["Location"] == "job?id=7"
    refused = (
        [user],
        [secret],
        [user, ("X-Proxy-Secret", SECRET[1:])],
        [user, user, secret],
        [("X-Forwarded-User", "no such user"), secret],
    )
    assert [visit(hub, "jobs", headers=each)[0] for each in refused] == [401, 401, 401, 403, 403]


def test_a_prefix_may_have_the_name_of_a_page(start_hub):
    hub = start_hub(None, "web: {url: 'https://portal.example.org/jobs'}")
    cookie = signed_in(hub, hub.get("link")["url"])
    assert [visit(hub, each, headers=cookie)[0] for each in ("jobs", "jobs/jobs")] == [200, 200]


@pytest.mark.parametrize(
    ("web", "cause"),
    [
        ("{proxy_header: X-User}", "go together"),
        (f"{{proxy_header: X-User, proxy_secret_file: {os.devnull}}}", "32 characters or more"),
        ("{listen: ':9819'}", "it has no TLS"),
        ("{url: 'javascript:alert(1)'}", "expected an address"),
    ],
)
def test_a_setting_that_would_be_unsafe_stops_the_hub(web, cause, save, short_path):
    config = save("hub.yaml", f"sacct: false\nlisten: 127.0.0.1:0\nweb: {web}")
    done = node_agent("hub", "run", "--state", short_path / "hub", "--config", config)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_with_no_hub_web_names_the_page_as_a_file(start, node, cli):
    status, _, error = cli("web", "--socket", start(node).socket)
    assert (status, "--html" in error) == (1, True)


def ondemand(socket, path, query="", method="GET"):
    app = runpy.run_path(str(PROJECT / "config/ondemand/passenger_wsgi.py"))["application"]
    app.__globals__["SOCKET"], started = str(socket), []
    environ = {"SCRIPT_NAME": "/pun/sys/node-agent", "PATH_INFO": path, "QUERY_STRING": query}
    setup_testing_defaults(environ := environ | {"REQUEST_METHOD": method})
    with closing(validator(app)(environ, lambda *head: started.extend(head))) as body:
        return started[0], dict(started[1]), b"".join(body).decode()


def test_the_ondemand_app_shows_the_pages_through_the_local_agent(start_hub, join, cli):
    (hub := start_hub()).send(job(name="é"))
    socket = join(hub, "login", "--login").socket
    assert ondemand(socket, "")[1]["Location"] == "/pun/sys/node-agent/"
    assert ondemand(socket, "/")[1]["Location"] == "jobs"
    assert ondemand(socket, "/sign-in", "token=any&job=7")[1]["Location"] == "job?id=7"
    status, headers, html = ondemand(socket, "/job", "id=7")
    assert (status, "Job 7 (é)" in html, "Sign out" in html) == ("200 OK", True, False)
    assert "script-src 'sha256-" in headers["Content-Security-Policy"]
    csv = cli("usage", "--csv", "--by", "account", "--since", "2020-01-01", "--socket", socket).out
    assert ondemand(socket, "/usage.csv", "by=account&since=2020-01-01")[2] == csv
    assert ondemand(socket, "/../v1/link")[0] == "404 Not Found"
    assert ondemand(socket, "/jobs", method="POST")[0] == "405 Method Not Allowed"
    hub.kill()
    for each, cause in ((socket, "cannot reach the hub"), (hub.socket, "no answer from")):
        status, _, text = ondemand(each, "/jobs")
        assert (status, cause in text) == ("502 Bad Gateway", True)
