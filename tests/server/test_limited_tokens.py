"""A token for `mine` tries every way to `theirs`. A new route must be added to these tables."""

import json
import re
from types import SimpleNamespace

import pytest
from botocore.exceptions import ClientError

import rowq
import rowq.testing
from rowq.client.broker import backend_of
from rowq.client.remote.protocol import PATH
from rowq.model.figures import WorkerReport
from rowq.model.message import row_of
from rowq.model.outcome import Receipt
from rowq.server import create_app, dashboard, remote
from rowq.server.api import OPERATIONS
from rowq.server.api.operation import route
from rowq.server.dashboard.cases import fingerprint
from rowq.server.dashboard.visit import PageRoute
from rowq.server.sqs import ACTIONS, SqsAction
from rowq.server.tokens import Tokens
from tests.server.pages import count
from tests.server.serving import client
from tests.sqs.clients import connect
from tests.sqs.conftest import isolated  # noqa: F401
from tests.support.staging import rows
from tests.support.waiting import wait_until

pytestmark = pytest.mark.databases("sqlite")

TOKENS = {
    "limited": {"scopes": "admin", "queues": ["mine", "mine-*"], "topics": "mine"},
    "unlimited": "admin",
}
TABLES = (
    "schedules",
    "messages",
    "history",
    "queues",
    "subscriptions",
    "workers",
    "limits",
    "signals",
)
ARN = "arn:aws:sqs:us-east-1:000000000000:"


@pytest.fixture
def scene(broker, engine):
    """Both queues have a waiting, a leased and an assigned message. `theirs` names all else."""
    mine, theirs = broker.queue("mine"), broker.queue("theirs")
    for queue in (mine, theirs):
        queue.send_many([f"{queue.name} payload"] * 3)
    theirs.configure(dead_letter="mine")
    broker.topic("theirs").subscribe("theirs")
    broker.save_schedule("own plan", "@yearly", 1, queue="mine")
    broker.save_schedule("plan", "@yearly", 1, queue="theirs")
    for name, queues in (("theirs", ["theirs"]), ("both", ["mine", "theirs"])):
        backend_of(broker).report(WorkerReport(name, name, 1, queues, 1, 0))
    [leased], case = theirs.receive(lease=600), theirs.take("Ada")
    return SimpleNamespace(
        id=leased.id,
        receipts=[leased.receipt, _rewritten(leased.receipt)],
        case_receipts=[case.receipt, _rewritten(case.receipt)],
        own=mine.receive(lease=600)[0],
        own_case=mine.take("Ada"),
        stored=lambda: [rows(engine, f"SELECT * FROM rowq_{table}") for table in TABLES],
    )


def _rewritten(receipt):
    parsed = Receipt.parse(receipt)
    return str(Receipt("mine", parsed.id, parsed.token))


def rest_tries(scene):
    """For each route: requests that name the other queue, as (what fills its path, its body)."""
    other, own = {"queue": "theirs", "topic": "theirs"}, {"queue": "mine", "topic": "mine"}
    reply = {"payload": 1, "reply_to": "theirs"}
    edits = {name: {} for name in ("requeue", "reschedule", "unassign", "hold", "resume")}
    edits |= {"cancel": {}, "delete": {}, "prioritize": {"priority": 1}, "move": {"queue": "mine"}}
    edits |= {"patch": {"fields": {"n": 1}}, "assign": {"name": "Bo"}}
    tries = {
        f"{name}_messages": [(other, {"find": {}, **arguments})]
        for name, arguments in edits.items()
    }
    tries["move_messages"].append((own, {"find": {}, "queue": "theirs"}))
    settlings = {name: {} for name in ("ack", "retry", "release", "fail", "renew")}
    for name, body in (settlings | {"progress": {"fraction": 0.5}}).items():
        tries[name] = [({"receipt": one}, body) for one in scene.receipts]
        tries[f"{name}_many"] = [({}, [{"receipt": one, **body}]) for one in scene.receipts]
    plain = ("search", "count", "stats", "settings", "pause", "resume", "subscriptions")
    of_tenants = ("list_tenants", "get_tenant", "configure_tenant", "pause_tenant", "resume_tenant")
    either = [(own | {"queue": "theirs"}, {}), (own | {"topic": "theirs"}, {})]
    return tries | {
        **{name: [(other, {})] for name in plain},
        **{name: [(other | {"tenant": "acme"}, {})] for name in of_tenants},
        "send": [(other, {"payload": 1}), (other, [{"payload": 1}]), (own, reply), (own, [reply])],
        "publish": [(other, {"payload": 1}), (own, reply)],
        "receive": [
            (other, {}),
            *((own, {"settle": [{"action": "ack", "receipt": one}]}) for one in scene.receipts),
        ],
        "get_message": [({"id": scene.id}, {}), ({"id": f"{scene.id}?wait=60"}, {})],
        "get_steps": [({"id": scene.id}, {})],
        "signal": [({"id": scene.id}, {"name": "go"})],
        "get_queue_message": [(other | {"id": scene.id}, {}), (own | {"id": scene.id}, {})],
        "configure": [
            (other, {"max_attempts": 1}),
            (own, {"dead_letter": "theirs"}),
            (own, {"limit": None}),
        ],
        **{
            f"{name}_schedule": [({"schedule": "plan"}, {})]
            for name in ("get", "pause", "resume", "run", "delete")
        },
        "save_schedule": [
            ({"schedule": "new"}, {"cron": "@daily", "queue": queue, "message": message})
            for queue, message in (("theirs", {"payload": 1}), ("mine", reply))
        ],
        "erase_tenant": [({"tenant": "acme"}, {})],
        "list_limits": [({}, {})],
        "configure_limit": [({"name": "api"}, {"max_running": 1})],
        "subscribe": either,
        "unsubscribe": either,
    }


def test_no_route_of_the_api_reaches_another_queue(serve, scene):
    tries, lists = rest_tries(scene), {"list_queues", "workers", "schedules"}
    assert {one.name for one in OPERATIONS} == tries.keys() | lists
    with client(serve(tokens=TOKENS), "limited") as http:
        before = scene.stored()
        for operation in OPERATIONS:
            for names, body in tries.get(operation.name, ()):
                path = operation.path.format(**names)
                answer = http.request(operation.method, path, json=body)
                hidden = "id" in names and names.get("queue") != "theirs"
                hidden |= names.get("schedule") == "plan"
                assert answer.status_code == (404 if hidden else 403), (path, answer.text)
                assert re.search("token|has no message|no schedule named", answer.text)
            if operation.name in lists:
                assert "theirs" not in http.get(operation.path).raise_for_status().text
        assert scene.stored() == before
        assert http.get("/v1/queues").json() == {"queues": ["mine"]}
        assert [one["queues"] for one in http.get("/v1/workers").json()["workers"]] == [["mine"]]


def test_no_page_of_the_dashboard_reaches_another_queue(serve, http, scene):
    delete, move = (
        count(http, action, queue).url.query.decode()
        for action, queue in (("delete", "theirs"), ("move", "mine"))
    )
    cases = [{"receipt": one, "action": "finish"} for one in scene.case_receipts]
    own = {"receipt": scene.own_case.receipt, "seen": fingerprint(row_of(scene.own_case))}
    cases.append(own | {"action": "move", "to": "theirs"})
    tries = {
        "GET /queue": [("queue=theirs", {})],
        "GET /message": [(f"id={scene.id}&{more}", {}) for more in ("", "queue=mine")],
        "POST /count": [("queue=theirs&action=delete", {})],
        "GET /edit": [(delete, {})],
        "POST /edit": [(delete, {}), (move, {"answer": "theirs"})],
        "POST /schedules": [("name=plan", {"action": one}) for one in ("pause", "run", "delete")],
        "POST /signal": [(f"id={scene.id}&name=go", {})],
        "POST /pause": [("queue=theirs", {})],
        "POST /resume": [("queue=theirs", {})],
        "GET /inbox": [("queue=theirs", {})],
        "POST /inbox/take": [("", {"queue": "theirs"})],
        "GET /inbox/case": [(f"queue=theirs&id={scene.id}", {})],
        "POST /inbox/case": [("", case) for case in cases],
        "GET /team": [("queue=theirs", {})],
        "POST /team": [("holder=Ada", {f"queue=theirs&id={scene.id}": "on", "by": "Mia"})],
    }
    lists = {"GET /", "GET /workers", "GET /schedules", "GET /inbox", "GET /team"}
    harmless = {"GET /inbox/name", "POST /inbox/name", "POST /inbox/dismiss"}
    pages = {f"{page.method} {page.path}" for page in dashboard.PAGES if page.scope}
    assert pages == tries.keys() | lists | harmless
    with client(serve(tokens=TOKENS)) as http:
        http.post("/login", data={"token": "limited"})
        http.cookies["rowq_name"] = "Ada"
        key = re.search(r'name="form_key" value="([\w-]+)"', http.get("/inbox").text)[1]
        before = scene.stored()
        for page, requests in tries.items():
            for query, form in requests:
                method, path = page.split()
                answer = http.request(method, f"{path}?{query}", data={"form_key": key, **form})
                is_hidden = path in ("/message", "/schedules", "/signal")
                assert answer.status_code == (404 if is_hidden else 403), (page, query)
                assert "token is not for" in answer.text or is_hidden
        for page in lists:
            text = http.get(page.split()[1]).raise_for_status().text
            assert "mine" in text and "theirs" not in text, page
        assert scene.stored() == before


def test_no_action_of_sqs_reaches_another_queue(serve, scene, broker):
    url = serve(tokens=TOKENS)
    sqs, everything = connect(url, secret="limited"), connect(url, secret="unlimited")
    broker.queue("theirs-dead").send(1)
    broker.queue("theirs").configure(dead_letter="theirs-dead")
    task = everything.start_message_move_task(
        SourceArn=f"{ARN}theirs-dead", DestinationArn=f"{ARN}theirs"
    )
    listed = lambda: everything.list_message_move_tasks(SourceArn=f"{ARN}theirs-dead")  # noqa: E731
    wait_until(lambda: listed()["Results"][0]["Status"] == "COMPLETED")
    broker.queue("theirs").configure(dead_letter="mine")
    other, own = {"QueueUrl": "theirs"}, {"QueueUrl": "mine"}
    real, forged = ({"ReceiptHandle": f"{one}.{10**15 * 4}"} for one in scene.receipts)
    longer = {"VisibilityTimeout": 5}
    redrive = {"RedrivePolicy": json.dumps({"deadLetterTargetArn": f"{ARN}theirs"})}
    plain = ("ReceiveMessage", "GetQueueAttributes", "ListQueueTags", "DeleteQueue", "PurgeQueue")
    tries = {
        **{name: [other] for name in (*plain, "ListDeadLetterSourceQueues")},
        "SendMessage": [other | {"MessageBody": "1"}],
        "SendMessageBatch": [other | {"Entries": [{"Id": "a", "MessageBody": "1"}]}],
        "DeleteMessage": [other | real, own | forged],
        "DeleteMessageBatch": [own | {"Entries": [{"Id": "a", **forged}]}],
        "ChangeMessageVisibility": [other | real | longer, own | forged | longer],
        "ChangeMessageVisibilityBatch": [own | {"Entries": [{"Id": "a", **forged, **longer}]}],
        "GetQueueUrl": [{"QueueName": "theirs"}],
        "CreateQueue": [{"QueueName": "theirs-2"}, {"QueueName": "mine-2", "Attributes": redrive}],
        "SetQueueAttributes": [one | {"Attributes": redrive} for one in (other, own)],
        "TagQueue": [other | {"Tags": {"a": "b"}}],
        "UntagQueue": [other | {"TagKeys": ["a"]}],
        "ListMessageMoveTasks": [{"SourceArn": f"{ARN}theirs"}],
        "StartMessageMoveTask": [
            {"SourceArn": f"{ARN}theirs"},
            {"SourceArn": f"{ARN}mine", "DestinationArn": f"{ARN}theirs"},
        ],
        "CancelMessageMoveTask": [{"TaskHandle": task["TaskHandle"]}],
        "AddPermission": [other | {"Label": "a", "AWSAccountIds": ["1"], "Actions": ["*"]}],
        "RemovePermission": [other | {"Label": "a"}],
    }
    assert ACTIONS.keys() == tries.keys() | {"ListQueues"}
    before = scene.stored()
    for action, requests in tries.items():
        for request in requests:
            with pytest.raises(ClientError, match=r"AccessDenied.*token is not for"):
                getattr(sqs, re.sub("(?<=.)([A-Z])", r"_\1", action).lower())(**request)
    assert scene.stored() == before
    assert [one.rpartition("/")[2] for one in sqs.list_queues()["QueueUrls"]] == ["mine"]
    assert sqs.list_dead_letter_source_queues(**own)["queueUrls"] == []


def test_a_move_task_returns_no_dead_letter_to_another_queue(serve, broker):
    theirs, sqs = broker.queue("theirs"), connect(serve(tokens=TOKENS), secret="limited")
    theirs.configure(dead_letter="mine")
    theirs.send(1)
    theirs.receive()[0].fail("no")
    sqs.start_message_move_task(SourceArn=f"{ARN}mine")
    task = lambda: sqs.list_message_move_tasks(SourceArn=f"{ARN}mine")["Results"][0]  # noqa: E731
    wait_until(lambda: task()["Status"] != "RUNNING")
    assert (task()["FailureReason"], theirs.find().count()) == ("AccessDenied", 0)


def test_metrics_show_a_limited_token_its_own_queues(serve, scene):
    with client(serve(tokens=TOKENS), "limited") as http:
        text = http.get("/metrics").text
    assert 'queue="mine"' in text and "theirs" not in text and "rowq_workers 1.0" in text


def test_the_server_has_no_route_beside_those_tables(broker):
    known = {one.path for one in (*OPERATIONS, *dashboard.PAGES)}
    known |= {PATH + name for name in remote.OPERATIONS}  # tests/remote has their table.
    others = {route.path for route in create_app(broker, tokens=TOKENS).routes} - known
    assert others == {"/healthz", "/live", "/ready", "/metrics", "/openapi.json", "/static/{name}"}


def test_a_route_that_declares_no_check_refuses_limited_tokens(serve, monkeypatch):
    monkeypatch.setattr("rowq.server.api.operation.OPERATIONS", routes := [])

    @route("GET", "/v1/new", "read")
    async def new(call) -> dict:
        return {}

    monkeypatch.setattr("rowq.server.api.OPERATIONS", routes)
    page = PageRoute("GET", "/new", lambda visit: visit.page("login.html"), "read")
    monkeypatch.setattr(dashboard, "PAGES", [page])
    monkeypatch.setitem(ACTIONS, "ListQueues", SqsAction(new, ("read",)))
    url = serve(tokens=TOKENS)
    for token, status in (("limited", 403), ("unlimited", 200)):
        with client(url, token) as http:
            assert [http.get(path).status_code for path in ("/v1/new", "/new")] == [status] * 2
    with pytest.raises(ClientError, match="not limited"):
        connect(url, secret="limited").list_queues()


@pytest.mark.databases("sqlite", "postgresql", "mysql", "mariadb")
def test_a_limited_token_works_in_its_own_queues(serve, broker):
    broker.topic("mine").subscribe("theirs")
    with client(serve(tokens=TOKENS), "limited") as http:
        sent = http.post("/v1/queues/mine-2/messages", json={"payload": 1, "reply_to": "mine"})
        [leased] = http.post("/v1/queues/mine-2/receive").json()["messages"]
        assert http.post(f"/v1/receipts/{leased['receipt']}/ack").status_code == 204
        assert http.get(f"/v1/messages/{sent.json()['id']}?wait=5").json()["state"] == "done"
        assert http.post("/v1/topics/mine/messages", json={"payload": 1}).status_code == 200
        [theirs] = broker.queue("theirs").receive()
        assert http.post(f"/v1/receipts/{_rewritten(theirs.receipt)}/ack").status_code == 403
        assert http.post("/v1/queues/mines/receive").status_code == 403


def test_a_limited_token_learns_no_other_queues_name_from_its_own(serve, broker):
    mine, theirs, url = broker.queue("mine"), broker.queue("theirs"), serve(tokens=TOKENS)
    mine.configure(dead_letter="theirs", stages=["mine-2", "theirs"])
    allowed = json.dumps({"redrivePermission": "byQueue", "sourceQueueArns": [f"{ARN}theirs"]})
    connect(url, secret="unlimited").set_queue_attributes(
        QueueUrl="mine", Attributes={"RedriveAllowPolicy": allowed}
    )
    for queue in ("mine", "theirs"):
        broker.topic("mine").subscribe(queue)
    first, *_ = [theirs.send(n, reply_to="theirs") for n in range(5)]
    theirs.find().move("mine")
    sqs, ran = connect(url, secret="limited"), []
    with client(url, "limited") as http, rowq.connect(url, token="limited") as remote:
        paths = ["/v1/queues/mine/messages", "/v1/queues/mine/settings", f"/v1/messages/{first.id}"]
        paths += [f"/v1/queues/mine/messages/{first.id}", f"/message?queue=mine&id={first.id}"]
        answers = [http.get(path).raise_for_status().text for path in paths]
        answers += [
            http.post("/v1/queues/mine/receive").text,
            http.patch("/v1/queues/mine/settings", json={}).text,
            http.post("/v1/topics/mine/messages", json={"payload": 1}).text,
            sqs.receive_message(QueueUrl="mine", AttributeNames=["All"]),
            sqs.get_queue_attributes(QueueUrl="mine", AttributeNames=["All"]),
            remote.queue("mine").settings(),
            remote.topic("mine").publish(1),
            remote.get(first.id).to_dict(),
            remote.queue("mine").receive()[0].to_dict(),
        ]
        remote.queue("mine").handler(lambda delivery: ran.append(delivery.to_dict()))
        with rowq.Worker(remote):
            answers.append(wait_until(lambda: len(ran) == 4 and ran))
        for answer in map(str, answers):
            assert "(hidden)" in answer and "theirs" not in answer
        assert remote.get(first.id).trail[0].note == "from (hidden) to mine"
        assert [one.queue for one in remote.topic("mine").subscriptions()] == ["mine"]
        assert list(http.get("/v1/topics/mine/subscriptions").json()["queues"]) == ["mine"]
    assert (first.get().reply_to, first.get().trail[0].note) == ("theirs", "from theirs to mine")


def test_neither_a_workflows_error_nor_a_dead_letter_names_another_queue(serve, broker):
    mine, theirs = broker.queue("mine"), broker.queue("theirs")
    theirs.configure(dead_letter="mine-2")
    mine.configure(dead_letter="theirs-2")
    child = rowq.Draft(1, queue="theirs")
    flow = broker.queue("mine-3").workflow(kind="flow")(lambda steps: steps.call("child", child))
    ids = [flow.send().id, mine.send(1).id, mine.send(2).id]
    rowq.testing.drain(broker, ["mine-3"])
    for delivery in (*theirs.receive(), *mine.receive(2)):
        delivery.fail("no")
    rowq.testing.drain(broker, ["mine-3"], raise_errors=False)
    broker.queue("theirs-2").receive()[0].ack((1, 2))
    broker.queue("theirs-2").find().requeue()
    [letter] = broker.queue("mine-2").find()
    assert f"Message {letter.id} is dead: no" in broker.get(ids[0]).last_error
    with client(serve(tokens=TOKENS), "limited") as http:
        for id_ in (*ids, letter.id):
            for path in (f"/v1/messages/{id_}", f"/v1/messages/{id_}/steps", f"/message?id={id_}"):
                assert "theirs" not in http.get(path, follow_redirects=True).raise_for_status().text


def test_limited_tokens_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("ROWQ_WORK_TOKEN", "wide")
    monkeypatch.setenv("ROWQ_LIMITED_TOKENS", '{"narrow": {"scopes": ["work"], "queues": "a*"}}')
    wide, narrow = map(Tokens().find, ("wide", "narrow"))
    assert wide.reaches("b") and wide.reaches_topic("b")
    assert narrow.reaches("ab") and not narrow.reaches("b") and not narrow.reaches_topic("ab")
    assert narrow.scopes == {"work"}


@pytest.mark.parametrize(
    "text",
    [
        "s3cret",
        '{"s3cret": "work"}',
        '{"s3cret": {"scopes": "work"}}',
        '{"s3cret": {"queues": "a"}}',
        '{"s3cret": {"scopes": "work", "queue": "a"}}',
        '{"s3cret": {"scopes": "work", "queues": null}}',
        '{"s3cret": {"scopes": "work", "queues": "*-a"}}',
        '{"s3cret": {"scopes": [[]], "queues": "a"}}',
        '{"s3cret-too": {"scopes": "work", "queues": "a"}}',
    ],
)
def test_faulty_limits_are_refused_without_showing_the_token(text, monkeypatch):
    monkeypatch.setenv("ROWQ_TOKEN", "s3cret-too")
    monkeypatch.setenv("ROWQ_LIMITED_TOKENS", text)
    with pytest.raises(rowq.InvalidInput) as refusal:
        Tokens()
    assert "s3cret" not in str(refusal.value)
