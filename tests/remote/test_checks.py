"""The server takes nothing on trust from a remote broker: neither its data nor its reach."""

import msgspec
import pytest
from msgspec.structs import replace

import rowq
from rowq.client.broker import backend_of, handle_of
from rowq.client.delivery import settler_of
from rowq.client.find.selection import so_far
from rowq.client.remote.protocol import (
    METHODS,
    PATH,
    ExchangeRequest,
    MethodCall,
    ReceiveRequest,
    RenewRequest,
)
from rowq.model.claims import Capacity, Claim, Position, Route
from rowq.model.draft import Prepared
from rowq.model.figures import WorkerReport
from rowq.model.filters import Column, Field, Indexed, Not
from rowq.model.message import row_of
from rowq.model.outcome import Outcome
from rowq.server import remote
from tests.remote.conftest import TOKEN
from tests.remote.test_faults import Losing
from tests.server.serving import client
from tests.server.test_limited_tokens import TOKENS, scene as scene

pytestmark = pytest.mark.databases("sqlite")

CAPACITY = Capacity(1, 0, 0, 1_000, True, (Route(None, None, None, None),))
CLAIM = Claim("mine", 1, "worker", "w", 10**6, capacity=CAPACITY)
IN_SQL = Column("1 = 1 OR id", "=", 1)


@pytest.fixture
def broker(direct):
    """For the scene, which is set up in the database itself."""
    return direct


def post(http, operation, request):
    body = request if isinstance(request, bytes) else msgspec.msgpack.encode(request)
    return http.post(PATH + operation, content=body)


def test_faulty_requests_are_refused_and_change_nothing(serve, scene):
    held = settler_of(scene.own)
    lease = (held.id, held.token)
    tests = [
        IN_SQL,
        Not(IN_SQL),
        Column("kind", "in", "text"),
        Column("lease_token", "=", 1),
        Indexed("theirs", ("n",), (1,)),
        Field(("\0",), "=", 1),
        Field(("n",), "<", None),
    ]
    claims = [
        *(replace(CLAIM, test=test) for test in tests),
        *(replace(CLAIM, holder=holder) for holder in ("stream", "once", "hold", "new")),
        *(replace(CLAIM, lease=micros) for micros in (None, 0, 2**62)),
        *(replace(CLAIM, limit=limit) for limit in (0, 10**6)),
        replace(CLAIM, token=-1),
        replace(CLAIM, holder_name="w" * 999),
        replace(CLAIM, look_ahead=float("nan")),
        replace(CLAIM, floor=Position(10**9, 0, (1,))),
        replace(CLAIM, floor=Position(0, 0, ("1 OR 1",))),
        replace(CLAIM, capacity=replace(CAPACITY, routes=())),
        replace(CLAIM, capacity=replace(CAPACITY, routes=(Route(None, IN_SQL, None, None),))),
    ]
    outcomes = [
        Outcome("1 OR 1", 1, "ack"),
        Outcome(held.id, 2**63, "ack"),
        *(Outcome(*lease, "ack", text) for text in ("{", '"\\u0000"', f'"{"x" * 2**20}"')),
        Outcome(*lease, "retry", delay=-1),
        Outcome(*lease, "retry", max_attempts=0),
        Outcome(*lease, "release", at=2**62),
        *(Outcome(*lease, "move", destination=to) for to in (None, "mine", "table:users")),
    ]
    drafts = [
        Prepared("mine", "{"),
        Prepared("mine", "1", "other"),
        Prepared("mine", "1", "text"),
        Prepared("mine", "1", headers="[]"),
        Prepared("mine", "1", holder="hold"),
        Prepared("mine", "1", priority=999),
        Prepared("mine", "1", delay=2**62),
        Prepared("table:users", "1"),
        [*msgspec.structs.astuple(Prepared("mine", "1")), "one field too many"],
    ]
    search = ["Search", "mine", "live", ["dict"], None]
    cut = ["Column", ["dict", "name", IN_SQL.name, "comparison", "<=", "value", 1]]
    calls = [
        ("Queue.stats", ["Topic", "mine"], ["dict"]),
        ("Queue.stats", ["Queue", "mine"], ["dict", "later", 1]),
        ("Queue.configure", ["Queue", "mine"], ["dict", "idle", 1]),
        ("Queue.configure", ["Queue", "mine"], ["dict", "rate", ["Rate", ["dict", "limit", 0]]]),
        ("Queue.get", ["Queue", "mine"], ["dict", "id", ["Portable", "1"]]),
        ("Selection.count", ["Selection", [*search, ["dict"]]], ["dict", "conn", 1]),
        ("Selection.count", ["Selection", [*search, ["dict", "rowq_messages", cut]]], ["dict"]),
    ]
    report = WorkerReport("w", "h", 1, ["mine"], 1, 0)
    requests = [
        *(("exchange", ExchangeRequest(claim=claim)) for claim in claims),
        *(("exchange", ExchangeRequest({"mine": [one]})) for one in outcomes),
        *(("send", draft) for draft in drafts),
        *((name, MethodCall(["tuple", owner], kwargs)) for name, owner, kwargs in calls),
        ("receive", ReceiveRequest(CLAIM)),
        ("receive", ReceiveRequest(replace(CLAIM, holder="receiver"), wait=10**6)),
        ("renew", RenewRequest({"mine": [lease]}, -1)),
        ("renew", RenewRequest({"mine": [lease]}, None, '{"fraction": 2}')),
        ("has_work", ("mine", IN_SQL)),
        ("report", replace(report, pid=2**40)),
        ("report", replace(report, tests={"mine": IN_SQL})),
        ("Queue.stats", b"\x82\xa4args" + b"\x91" * 100_000),
        *((name, b"\xc1") for name in remote.OPERATIONS),
    ]
    with client(serve(), TOKEN) as http:
        before = scene.stored()
        for operation, request in requests:
            answer = post(http, operation, request)
            assert answer.status_code in (400, 413), (operation, str(request)[:300], answer.text)
        assert scene.stored() == before
        assert post(http, "exchange", ExchangeRequest(claim=CLAIM)).status_code == 200


def test_each_operation_needs_its_scope(serve):
    with client(serve(tokens={scope: scope for scope in ("send", "work", "read")})) as http:
        for name, operation in remote.OPERATIONS.items():
            for token in ("wrong", "send", "work", "read"):
                http.headers["authorization"] = f"Bearer {token}"
                expected = {"wrong": 401, operation.scope: 400}.get(token, 403)
                assert post(http, name, b"\xc1").status_code == expected, (name, token)


def test_a_reader_gets_no_leases_token(serve, connect, scene):
    broker = connect(serve(tokens={"reader": "read"}), token="reader")
    assert {row_of(one).lease_token for one in broker.queue("mine").find()} == {None}


def test_no_operation_reaches_another_queue(serve, connect, scene):
    url = serve(counting := Losing(), TOKENS)
    broker = connect(url, token="limited")
    mine, theirs, backend = broker.queue("mine"), broker.queue("theirs"), backend_of(broker)
    own_topic, topic, ticket = broker.topic("mine"), broker.topic("theirs"), broker.ticket(scene.id)
    found, leases = theirs.find(), [broker.lease(one) for one in scene.receipts]
    acme = theirs.tenant("acme")
    edits = (found.requeue, found.reschedule, found.hold, found.resume, found.cancel, found.delete)
    refused = [
        *(theirs.stats, theirs.settings, theirs.pause, theirs.resume, theirs.purge, theirs.delete),
        *(found.page, found.count, found.unassign, *edits, theirs.receive, broker.temporary_queue),
        *(call for lease in leases for call in (lease.ack, lease.renew, lease.release)),
        *(topic.subscriptions, ticket.get, ticket.cancel, ticket.steps),
        broker.tenant("acme").erase,
        *(theirs.tenants, acme.stats, acme.configure, acme.pause, acme.resume),
        lambda: theirs.get(scene.id),
        lambda: ticket.signal("go"),
        lambda: theirs.take("Bo"),
        lambda: theirs.configure(max_attempts=1),
        lambda: mine.configure(dead_letter="theirs"),
        lambda: mine.configure(dead_letter=theirs),
        lambda: mine.configure(limit=None),
        broker.limits,
        broker.limit("api").settings,
        broker.limit("api").configure,
        lambda: found.count_by("state"),
        lambda: found.prioritize(1),
        lambda: found.patch({"n": 1}),
        lambda: found.assign("Bo"),
        lambda: found.move("mine"),
        lambda: so_far(found),
        lambda: mine.find().move("theirs"),
        lambda: broker.lease(scene.own.receipt).move("theirs"),
        lambda: theirs.send(1),
        lambda: broker.save_schedule("new", "@yearly", 1, queue="theirs"),
        lambda: theirs.send_many([1]),
        lambda: mine.send(1, reply_to="theirs"),
        lambda: mine.send_many([1, rowq.Draft(1, reply_to="theirs")]),
        lambda: topic.publish(1),
        lambda: own_topic.publish(1, reply_to="theirs"),
        lambda: topic.subscribe("mine"),
        lambda: own_topic.subscribe("theirs"),
        lambda: topic.unsubscribe("mine"),
        lambda: own_topic.unsubscribe("theirs"),
        lambda: backend.exchange({}, replace(CLAIM, queue="theirs"), {}),
        lambda: backend.has_work("theirs", None),
        lambda: backend.seconds_until_due(["mine", "theirs"]),
        lambda: backend.report(WorkerReport("new", "h", 1, ["theirs"], 1, 0)),
        lambda: backend.report(WorkerReport("new", "h", 1, [], 1, 0, {"theirs": None})),
        lambda: backend.report(WorkerReport("both", "h", 1, ["mine"], 1, 0)),
        lambda: backend.sign_off("both"),
    ]
    before = scene.stored()
    for call in refused:
        with pytest.raises(rowq.RowqError, match=r"token is not for|No queue of this|not limited"):
            call()
    plan = connect(serve()).get_schedule("plan")
    vars(plan)["handle"] = handle_of(broker)
    for call in (plan.pause, plan.run_now, plan.delete):
        with pytest.raises(rowq.NotFound):
            call()
    with client(url, "limited") as http:
        abandoning = ExchangeRequest(abandoned={"theirs": [settler_of(leases[0]).token]})
        assert post(http, "exchange", abandoning).status_code == 403
        assert post(http, "wait", ["theirs"]).status_code == 403
    assert (broker.get(scene.id), mine.get(scene.id), mine.find(id=scene.id).count()) == (
        None,
        None,
        0,
    )
    schedules = [one.name for one in broker.schedules()]
    assert (broker.queues(), broker.topics(), schedules) == ([mine], [], ["own plan"])
    assert [one.queues for one in broker.workers()] == [["mine"]]
    assert scene.stored() == before
    assert counting.seen.keys() - {""} == remote.OPERATIONS.keys() > METHODS.keys()
