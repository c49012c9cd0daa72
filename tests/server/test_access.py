import re

import pytest
from fastapi import FastAPI

import rowq
from rowq.server import create_app
from rowq.server.api import OPERATIONS
from rowq.server.dashboard import sign_in
from rowq.server.tokens import Tokens
from tests.server.serving import client, serving
from tests.support.waiting import wait_until

pytestmark = pytest.mark.databases("sqlite")
TOKENS = {f"{scope}-secret": scope for scope in ("send", "work", "read", "admin")}


def log_in(http, token, **query):
    return http.post("/login", params=query, data={"token": token})


def form_key(http, page="/queue?queue=jobs"):
    return re.search(r'name="form_key" value="([\w-]+)"', http.get(page).text)[1]


def test_every_route_needs_a_token_with_its_scope(serve):
    with client(serve(tokens=TOKENS)) as http:
        for operation in OPERATIONS:
            path = re.sub(r"\{\w+\}", "1", operation.path)
            for token in ("", "wrong", *TOKENS):
                headers = {"authorization": f"Bearer {token}".strip()}
                status = http.request(operation.method, path, headers=headers).status_code
                if token not in TOKENS:
                    assert status == 401, path
                else:
                    is_allowed = TOKENS[token] in (operation.scope, "admin")
                    assert status in ((200, 204, 400, 404) if is_allowed else (403,)), path
        assert http.get("/metrics").status_code == 401
        assert http.get("/healthz").status_code == 200


def test_with_no_token_other_hosts_sites_and_machines_are_refused(http, queue):
    for headers in (
        {"host": "other.example"},
        {"host": "localhost.other.example"},
        {"origin": "https://other.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"x-forwarded-for": "192.0.2.1"},
        {"host": "other.example", "x-amz-target": "AmazonSQS.ListQueues"},
    ):
        answer = http.post("/v1/queues/jobs/messages", json={"payload": 1}, headers=headers)
        assert (answer.status_code, answer.json()["code"]) == (403, "forbidden"), headers
    assert queue.find().count() == 0
    for host in ("localhost", "LOCALHOST:80", "[::1]:8000"):
        assert http.get("/v1/queues", headers={"host": host}).status_code == 200


def test_tokens_come_from_the_environment_and_their_scopes_add_up(monkeypatch):
    monkeypatch.setenv("ROWQ_TOKEN", "old new")
    monkeypatch.setenv("ROWQ_SEND_TOKEN", "both")
    monkeypatch.setenv("ROWQ_WORK_TOKEN", "both")
    tokens = Tokens()
    assert tokens.find("old").allows("admin") and tokens.find("new").allows("admin")
    assert tokens.find("both").scopes == {"send", "work"}
    assert tokens.find("") is tokens.find("é") is None


@pytest.mark.parametrize("tokens", ["", "s3cret too", {"s3cret": []}, {"admin": "s3cret"}])
def test_a_faulty_token_is_refused_and_not_shown(tokens):
    with pytest.raises(rowq.InvalidInput) as refusal:
        Tokens(tokens)
    assert "s3cret" not in str(refusal.value)


def test_the_dashboard_needs_a_login_which_does_not_open_the_api(serve):
    with client(serve(tokens=TOKENS)) as http:
        asked = http.get("/queue?queue=jobs", follow_redirects=True).url
        assert asked.path == "/login"
        assert log_in(http, "wrong").status_code == log_in(http, "send-secret").status_code == 403

        answer = log_in(http, "read-secret", **asked.params)
        assert answer.headers["location"] == "/queue?queue=jobs"
        assert "HttpOnly" in answer.headers["set-cookie"]
        assert "read-secret" not in answer.headers["set-cookie"]
        assert http.get("/").status_code == 200
        assert http.get("/v1/queues").status_code == 401
        assert http.post("/pause?queue=jobs").status_code == 403

        http.post("/logout")
        assert http.get("/").status_code == 303


def test_a_login_holds_on_every_server_with_that_token_until_it_expires(serve, monkeypatch):
    with client(serve(tokens=TOKENS)) as http:
        log_in(http, "admin-secret")
        assert http.get(serve(tokens=TOKENS)).status_code == 200
        assert http.get(serve(tokens="another")).status_code == 303
        monkeypatch.setattr(sign_in, "LIFETIME_SECONDS", -1)
        expired = sign_in.seal("admin-secret", sign_in.Session())
        assert http.get("/", headers={"cookie": f"rowq_session={expired}"}).status_code == 303


def test_a_login_leads_to_no_other_site(serve):
    with client(serve(tokens=TOKENS)) as http:
        for target in ("//other.example", "https://other.example", "/\\other.example"):
            assert log_in(http, "admin-secret", next=target).headers["location"] == "/"


def test_a_forged_form_changes_nothing(serve, queue):
    queue.send(1)
    with client(serve(tokens=TOKENS)) as http:
        log_in(http, "admin-secret")
        earlier = form_key(http)
        log_in(http, "admin-secret")
        for key, headers in [
            ("", {}),
            (earlier, {}),
            (form_key(http), {"origin": "https://other.example"}),
            (form_key(http), {"sec-fetch-site": "same-site"}),
        ]:
            answer = http.post("/pause?queue=jobs", data={"form_key": key}, headers=headers)
            assert (answer.status_code, queue.settings().paused) == (403, False)
        http.post("/pause?queue=jobs", data={"form_key": form_key(http)})
        assert queue.settings().paused


def test_mounted_in_an_application_it_serves_under_its_prefix_and_runs_upkeep(broker, queue):
    application = FastAPI()
    application.mount("/queues", create_app(broker, tokens="secret"))
    with serving(application) as base, client(f"{base}/queues", "secret") as http:
        sent = http.post("/v1/queues/a%2Fb/messages", json={"payload": 1, "ttl": 0.01}).json()
        wait_until(lambda: broker.get(sent["id"]).state == "dead")
        links = re.findall(r'(?:href|src|action)="([^"#]+)', http.get("/").text)
        assert links and all(link.startswith("/queues/") for link in links)
        assert http.get("/openapi.json").json()["servers"] == [{"url": "/queues"}]
        assert "Path=/queues" in log_in(http, "secret").headers["set-cookie"]
        # SQS answers in its own words: this request is not signed.
        assert "__type" in http.post("/", headers={"x-amz-target": "AmazonSQS.ListQueues"}).json()
