"""Verified names: from an OpenID Connect provider, the host application and personal tokens."""
# ruff: noqa: F811

import json
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import pytest
from botocore.exceptions import ClientError
from playwright.sync_api import expect

import rowq
from rowq.server import Person, create_app
from rowq.server.dashboard import login, sign_in
from tests.server.forms import Page, load
from tests.server.pages import confirm, count, text_of
from tests.server.serving import client
from tests.server.test_dashboard import browser, press  # noqa: F401
from tests.sqs.clients import connect
from tests.sqs.conftest import isolated  # noqa: F401
from tests.support.process import free_port
from tests.support.staging import rows
from tests.support.waiting import wait_until

pytestmark = pytest.mark.databases("sqlite")

GROUPS = {
    "support": {"scopes": ["work"], "queues": "refunds*"},
    "audit": {"scopes": "read", "queues": "*"},
    "on-call": {"scopes": "admin", "queues": "*"},
}
USERS = {
    "ann": {"groups": ["support", "audit", "chess"]},
    "17": {"groups": "support", "email": "bob@example.com", "email_verified": True},
    "eve": {"groups": ["support"], "email": "bob@example.com", "email_verified": False},
    "olga": {"groups": ["on-call"]},
    "guest": {"groups": ["chess"]},
    "expired": {"groups": ["on-call"], "exp": 1_000_000_000},
    "for-another-client": {"groups": ["on-call"], "aud": "other", "azp": "rowq"},
    "of-another-issuer": {"groups": ["on-call"], "iss": "https://other.example"},
    "of-another-sign-in": {"groups": ["on-call"], "nonce": "other"},
}

# oidc-provider-mock 0.3 was written for an older Authlib. This gives it the newer one's hooks.
PROVIDER = """
import base64, hashlib, operator, runpy
from authlib.oauth2 import OAuth2Request
from joserfc import jwk, jwt
from oidc_provider_mock._app import AuthorizationCodeGrant as Grant, OpenIDCode

for name in ("redirect_uri", "scope", "data"):
    if not hasattr(OAuth2Request, name):
        setattr(OAuth2Request, name, property(operator.attrgetter(f"payload.{name}")))
OpenIDCode.get_client_claims = lambda self, client: {"iss": self.get_jwt_config(None)["iss"]}
OpenIDCode.resolve_client_private_key = lambda self, client: self.get_jwt_config(None)["key"]

# A user's own claims replace the provider's, which makes expired and foreign tokens.
def encode_id_token(self, token, request, encode=OpenIDCode.encode_id_token):
    keys = jwk.import_key(self.get_jwt_config(None)["key"])
    made = jwt.decode(encode(self, token, request), keys)
    return jwt.encode(made.header, made.claims | request.user.claims, keys)

OpenIDCode.encode_id_token = encode_id_token

# It knows nothing of PKCE. This makes it demand the verifier of each code's S256 challenge.
challenges = {}

def save_code(self, code, request, save=Grant.save_authorization_code):
    challenges[code] = request.data.get("code_challenge_method"), request.data.get("code_challenge")
    return save(self, code, request)

def find_code(self, code, client, find=Grant.query_authorization_code):
    digest = hashlib.sha256(self.request.form.get("code_verifier", "").encode()).digest()
    is_proven = challenges.get(code) == ("S256", base64.urlsafe_b64encode(digest).decode()[:-1])
    return find(self, code, client) if is_proven else None

Grant.save_authorization_code, Grant.query_authorization_code = save_code, find_code
runpy.run_module("oidc_provider_mock", run_name="__main__")
"""


@pytest.fixture(scope="module")
def issuer():
    port = free_port()
    users = [f"--user-claims={json.dumps({'sub': sub, **more})}" for sub, more in USERS.items()]
    command = [sys.executable, "-c", PROVIDER, "--port", str(port), *users]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def is_up():
        with suppress(httpx.TransportError), client(f"http://127.0.0.1:{port}") as http:
            return http.get("/jwks")

    try:
        wait_until(is_up, 90)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def with_provider(issuer, monkeypatch):
    settings = {"ISSUER": issuer, "CLIENT_ID": "rowq", "CLIENT_SECRET": "s3cret"}
    for name, value in (settings | {"GROUPS": json.dumps(GROUPS)}).items():
        monkeypatch.setenv(f"ROWQ_OIDC_{name}", value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def way_back(http, sub, **form):
    """Signs in at the provider, and gives the address that it sends the browser back to."""
    there = http.get("/login/start").headers["location"]
    return http.post(there, data={"sub": sub, **form}).headers["location"]


@pytest.mark.slow
@pytest.mark.xdist_group("browser")
def test_two_people_sign_in_and_only_the_second_can_approve(browser, with_provider, serve, broker):
    broker.queue("refunds").configure(stages=["refunds.review"])
    broker.queue("refunds.review").configure(outcomes=["approve"], second_person=True)
    ticket, base = broker.queue("refunds").send({"amount": 900}), serve()

    def sign_in_as(tab, sub):
        tab.get_by_role("link", name="Sign in with your account").click()
        tab.get_by_placeholder("sub").fill(sub)
        press(tab, "Authorize")

    def take(queue):
        tab.get_by_label("Queue", exact=True).select_option(queue)
        press(tab, "Take next")

    with browser.new_context(base_url=base) as context:
        context.set_default_timeout(60_000)
        # The provider's own page would load a style sheet from the web.
        context.route(lambda url: "//127.0.0.1:" not in url, lambda route: route.abort())
        tab = context.new_page()
        tab.goto("/inbox")
        sign_in_as(tab, "ann")
        expect(tab.get_by_role("heading", level=1)).to_have_text("Inbox of ann")
        take("refunds")
        tab.get_by_label("Comment").fill("two\nlines")
        context.clear_cookies()
        press(tab, "refunds.review")
        expect(tab.get_by_label("Comment")).to_have_value("two\nlines")
        with context.expect_page() as opened:
            tab.get_by_role("link", name="Log in in a new tab").click()
        sign_in_as(opened.value, "ann")
        press(tab, "Send again")
        take("refunds.review")
        expect(tab.get_by_role("status")).to_contain_text("wait for a second person")
        press(tab, "Log out")
        sign_in_as(tab, "17")
        take("refunds.review")
        press(tab, "approve")
    assert [(one.event, one.who, one.comment) for one in ticket.get().trail] == [
        ("taken", "ann", None),
        ("moved", "ann", "two\nlines"),
        ("taken", "bob@example.com", None),
        ("finished", "bob@example.com", None),
    ]


def test_a_sign_in_that_goes_wrong_gives_a_reason_and_no_login(with_provider, serve, monkeypatch):
    with client(serve()) as http:

        def refused(address, said, status=403):
            answer = http.get(address)
            assert (answer.status_code, said in text_of(answer)) == (status, True), text_of(answer)
            assert "rowq_session" not in http.cookies and http.get("/").is_redirect

        refused(way_back(http, "guest"), "You are guest, but none of your groups")
        for sub in ("expired", "for-another-client", "of-another-issuer", "of-another-sign-in"):
            refused(way_back(http, sub), "answer was not accepted")
        refused(way_back(http, "olga", action="deny"), "The provider refused")
        address = way_back(http, "olga")
        refused(address.replace("state=", "state=x"), "not the last that this browser began")
        refused(address.replace("code=", "code=x"), "answer was not accepted")
        monkeypatch.setattr(login, "SIGN_IN_SECONDS", -1)
        refused(address, "took too long")
        assert http.get("/v1/queues").status_code == 401
    monkeypatch.setenv("ROWQ_OIDC_ISSUER", f"http://127.0.0.1:{free_port()}")
    with client(serve()) as http:
        refused("/login/start", "provider does not answer", 503)


def test_a_code_signs_in_only_the_browser_that_made_its_pkce_challenge(with_provider, serve):
    with client(base := serve()) as first, client(base) as second:
        own, other = (
            httpx.URL(one.get("/login/start").headers["location"]) for one in (first, second)
        )
        assert own.params["code_challenge"] != other.params["code_challenge"]
        # With its own state and nonce, so that only the challenge can give it away.
        crossed = own.copy_set_param("code_challenge", other.params["code_challenge"])
        for there, status in ((crossed, 403), (own, 303)):
            back = first.post(there, data={"sub": "olga"}).headers["location"]
            assert first.get(back).status_code == status
            assert ("rowq_session" in first.cookies) == (status == 303)


def test_each_group_opens_only_its_own_queues_and_only_for_as_long_as_it_should(
    with_provider, serve, queue, monkeypatch
):
    queue.send(1)
    with client(serve()) as http:
        assert "Inbox of eve" in load(http, way_back(http, "eve")).text
        http.get(way_back(http, "ann"))
        assert http.get("/queue?queue=jobs").status_code == 200
        assert load(http, "/inbox?queue=refunds").press("Take next").status == 200
        assert load(http, "/inbox?queue=refunds").press("Take next", queue="jobs").status == 403
        assert http.get("/v1/queues").status_code == 401

        monkeypatch.setenv("ROWQ_OIDC_GROUPS", json.dumps({"support": GROUPS["support"]}))
        assert http.get(f"{serve()}/team").status_code == 403
        now = time.time()
        for hours, status in ((11.9, 200), (12.1, 303)):
            later = type("Clock", (), {"time": lambda hours=hours: now + hours * 3600})
            monkeypatch.setattr(sign_in, "time", later)
            assert http.get("/team").status_code == status


def test_settings_that_cannot_work_are_refused_at_the_start(with_provider, broker, monkeypatch):
    for name, value, said in [
        ("GROUPS", '{"support": {"scopes": "work"}}', "missing required field `queues`"),
        ("GROUPS", '{"support": {"scopes": "all", "queues": "*"}}', "work, read and admin"),
        ("ISSUER", "http://sso.example", "https://"),
        ("CLIENT_SECRET", "", "also set ROWQ_OIDC_CLIENT_SECRET"),
    ]:
        monkeypatch.setenv(f"ROWQ_OIDC_{name}", value)
        with pytest.raises(rowq.InvalidInput, match=said):
            create_app(broker)


@pytest.mark.parametrize("is_async", [False, True])
def test_the_host_application_says_who_is_there(serve, queue, is_async):
    people = {"mia": Person("mia", ["admin"], ["jobs"]), "guest": Person("guest")}

    def identify(request):
        return people.get(request.cookies.get("user"))

    async def awaited(request):
        return identify(request)

    ticket = queue.send(1)
    with client(serve(identify=awaited if is_async else identify, login_url="/in")) as http:
        assert 'href="/in?next=' in http.get("/team", follow_redirects=True).text
        http.cookies["user"] = "guest"
        assert [http.get(path).status_code for path in ("/", "/inbox")] == [403, 403]
        http.cookies["user"] = "mia"
        assert load(http, "/login?next=/team").url.path == "/team"
        assert http.get("/queue?queue=other").status_code == 403
        assert http.get("/v1/queues").status_code == 401
        key = load(http, "/queue?queue=jobs").form("Pause queue").fields
        page = count(http, "hold", **key)
        foreign = {"origin": "https://other.example"}
        assert http.post(page.url, data=key | {"resent": 1}, headers=foreign).status_code == 403
        confirm(http, page, by="somebody else", **key)
    assert [(one.event, one.who) for one in ticket.get().trail] == [("held", "mia")]


TOKENS = {"shared": "admin", "bobs": {"name": "bob", "scopes": "admin", "queues": "*"}}


def test_a_typed_name_is_shown_as_unverified_and_cannot_be_a_second_person(serve, broker, queue):
    review, ticket = broker.queue("review"), queue.send(1)
    review.configure(second_person=True)
    with client(base := serve(tokens=TOKENS)) as typed, client(base) as bob:
        inbox = load(typed, "/inbox").press("Log in", token="shared").press("Open inbox", name="al")
        card = inbox.press("Take next", queue="jobs")
        for path in ("/inbox", "/team", f"/message?id={ticket.id}", card.url):
            assert "al (unverified)" in text_of(typed.get(path))
        card.press("Move", to="review")
        inbox = load(typed, "/inbox/name").press("Open inbox", name="bob")
        assert "only typed cannot act" in inbox.press("Take next", queue="review").text

        card = load(bob, "/inbox").press("Log in", token="bobs").press("Take next", queue="review")
        assert load(typed, card.url).status == 403
        stolen = card.form("Finish").fields | {"action": "finish"}
        stolen["form_key"] = inbox.form("Take next").fields["form_key"]
        assert typed.post(card.url, data=stolen).status_code == 403
        assert load(typed, "/team?holder=bob").press("Unassign").status == 403
        card.press("Finish")
    assert [one.who for one in ticket.get().trail] == [*["al (unverified)"] * 2, "bob", "bob"]


def test_programs_act_under_a_personal_tokens_name_or_an_unverified_one(serve, broker, queue):
    ticket, base = queue.send(1), serve(tokens=TOKENS)
    with (
        rowq.connect(base, token="shared") as shared,
        rowq.connect(base, token="bobs") as bobs,
        client(base) as http,
    ):
        for edit, token in (("hold", "shared"), ("resume", "bobs")):
            headers = {"authorization": f"Bearer {token}"}
            body = {"find": {}, "by": "mia"}
            http.post(f"/v1/queues/jobs/messages/{edit}", json=body, headers=headers)
        bobs.queue("jobs").find().reschedule(by="mia")
        shared.queue("jobs").take("al").move("review")
        broker.queue("review").configure(second_person=True)
        for remote, name, said in ((shared, "bob", "only typed"), (bobs, "cy", "is bob's")):
            with pytest.raises(rowq.RowqError, match=said):
                remote.queue("review").take(name)
        with pytest.raises(rowq.RowqError, match="nor can a shared token"):
            shared.queue("review").find().move("paid")
        case = bobs.queue("review").take("bob")
        with pytest.raises(rowq.RowqError):
            shared.queue("review").assignments()[0].finish()
        case.finish()
    names = ["mia (unverified)", "bob", "bob", *["al (unverified)"] * 2, "bob", "bob"]
    assert [one.who for one in ticket.get().trail] == names


def test_a_shared_token_can_neither_lift_nor_get_round_a_second_person(serve, broker):
    review, base = broker.queue("review"), serve(tokens=TOKENS)
    rules = {"second_person": True, "outcomes": {"approve": True, "reject": False}}
    before, ticket = review.configure(**rules), review.send(1)
    broker.queue("first").configure(dead_letter="review")
    sqs, arn = connect(base, secret="shared"), "arn:aws:sqs:us-east-1:000000000000:"
    with rowq.connect(base, token="shared") as shared, client(base, "shared") as http:
        for change in ({"second_person": False}, {"outcomes": {"reject": True}}):
            assert http.patch("/v1/queues/review/settings", json=change).status_code == 403
        far, url, age = shared.queue("review"), {"QueueUrl": "review"}, {"DelaySeconds": "1"}
        for call in (
            *(far.delete, far.purge, shared.ticket(ticket.id).cancel),
            lambda: far.configure(second_person=False),
            lambda: sqs.delete_queue(**url),
            lambda: sqs.purge_queue(**url),
            lambda: sqs.set_queue_attributes(**url, Attributes=age),
            lambda: sqs.create_queue(QueueName="review", Attributes=age),
            lambda: sqs.start_message_move_task(SourceArn=f"{arn}review"),
        ):
            with pytest.raises((rowq.RowqError, ClientError), match="nor can a shared token"):
                call()
        assert (far.configure(**rules), ticket.get().state) == (before, "ready")
        assert shared.queue("other").configure(second_person=True).second_person
    with rowq.connect(base, token="bobs") as bobs:
        assert not bobs.queue("review").configure(second_person=False).second_person


def test_a_comment_outlasts_a_database_that_fails(serve, queue, engine):
    ticket = queue.send(1)
    with client(serve(tokens=TOKENS)) as http:
        card = load(http, "/inbox").press("Log in", token="bobs").press("Take next", queue="jobs")
        rows(engine, "ALTER TABLE rowq_logouts RENAME TO elsewhere")
        kept = card.press("Finish", comment="a long <note>", result="7")
        assert kept.status >= 500 and "a long <note>" in kept.text
        rows(engine, "ALTER TABLE elsewhere RENAME TO rowq_logouts")
        fields, origin = kept.form("Send again").fields, str(http.base_url)
        assert http.post(kept.url, data=fields).status_code == 403
        done = http.post(kept.url, data=fields, headers={"origin": origin}, follow_redirects=True)
        assert "finished with the result 7" in Page(http, done).text
    assert ticket.get().trail[-1].comment == "a long <note>"


def by_cookie(request):
    return Person(request.cookies["user"], "work") if "user" in request.cookies else None


@pytest.mark.slow
def test_rowq_serve_takes_the_function_that_identifies(rowq_serve):
    wrong, served = (rowq_serve("--identify", f"{__name__}:{one}") for one in ("no", "by_cookie"))
    assert wrong.process.wait(90) == 2 and "cannot be imported" in wrong.log
    with client(served.url) as http:
        assert "Sign in to the application" in load(http, "/inbox").text
        http.cookies["user"] = "ann"
        assert "Inbox of ann" in load(http, "/").text
