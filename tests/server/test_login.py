"""Logging in and out, and where that leads."""

import subprocess

import pytest

import rowq
from rowq.server import app
from tests.server.forms import load
from tests.server.serving import client
from tests.support.staging import rows

TOKENS = {scope: scope for scope in ("work", "read", "admin")}
TOKENS["limited"] = {"scopes": "admin", "queues": "mine"}
on_sqlite = pytest.mark.databases("sqlite")


def test_after_a_logout_no_server_accepts_the_old_cookie(serve, broker, queue):
    ticket, second_server = queue.send(1), serve(tokens=TOKENS)
    with client(serve(tokens=TOKENS)) as http, client(second_server) as elsewhere:
        load(elsewhere, "/").press("Log in", token="work")
        inbox = load(http, "/").press("Log in", token="work").press("Open inbox", name="ann")
        card, copy = inbox.press("Take next", queue="jobs"), dict(http.cookies)
        card.press("Log out")
        broker.upkeep()
        http.cookies.update(copy)
        for path in ("/inbox", f"{second_server}/inbox"):
            assert load(http, path).url.path == "/login"
        assert "that form changed nothing" in card.press("Finish").text
        assert ticket.get().state == "assigned"
        assert load(elsewhere, "/inbox").url.path == "/inbox"


@on_sqlite
def test_each_login_is_asked_for_a_name_and_ends_the_one_before(serve):
    with client(serve(tokens=TOKENS)) as http:
        load(http, "/").press("Log in", token="work").press("Open inbox", name="ann", zone="Oslo")
        earlier = dict(http.cookies)
        page = load(http, "/login").press("Log in", token="work")
        assert page.form("Open inbox").fields.items() >= {("name", ""), ("zone", "Europe/Oslo")}
        http.cookies = earlier
        assert load(http, "/inbox").url.path == "/login"


@on_sqlite
def test_a_logout_that_cannot_be_stored_says_so(serve, engine):
    with client(serve(tokens=TOKENS)) as http:
        page = load(http, "/").press("Log in", token="read")
        rows(engine, "ALTER TABLE rowq_logouts RENAME TO elsewhere")
        assert load(http, "/docs").status == 200 and load(http, "/").status >= 500
        assert "could not record" in page.press("Log out").text
        assert "rowq_session" not in http.cookies


@on_sqlite
def test_each_token_lands_on_a_page_that_it_may_see(serve):
    base = serve(tokens=TOKENS)
    for token, asked, landed in [
        ("work", "/", "/inbox"),
        ("work", "/team", "/inbox"),
        ("work", "/inbox/name", "/inbox/name"),
        ("read", "/inbox", "/"),
        ("read", "/edit?queue=jobs", "/"),
        ("read", "/team", "/team"),
        ("limited", "/queue?queue=theirs", "/"),
        ("limited", "/queue?queue=mine", "/queue"),
    ]:
        with client(base) as http:
            page = load(http, asked).press("Log in", token=token)
            assert (page.status, page.url.path) == (200, landed), (token, asked)
            assert load(http, "/").status == 200


@on_sqlite
def test_the_references_example_runs(serve, broker):
    base = serve(tokens=TOKENS)
    with client(base) as http:
        text = load(http, "/docs").text
        assert f"Base URL {base} " in text
        command = text[text.index("curl ") : text.index(" Routes ")].replace(" \\ ", " ")
        subprocess.run(["sh", "-c", f"ROWQ_TOKEN=admin; {command} -sf --noproxy '*'"], check=True)
    assert [message.payload for message in broker.queue("orders").find()] == [{"total": 120}]


@on_sqlite
def test_a_root_path_that_is_no_plain_path_is_refused(broker):
    for wrong in ("rowq", "//rowq", "/a b", "/../x", "https://example.com/rowq"):
        with pytest.raises(rowq.InvalidInput, match="--root-path"):
            app.serve(broker, "127.0.0.1", 0, "0", access_log=False, root_path=wrong)
