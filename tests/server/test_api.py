import base64
import json
from urllib.parse import quote

import pytest

from rowq.model.draft import SendOptions
from rowq.model.settings import SettingChanges

one_database = pytest.mark.databases("sqlite")
JOBS = "/v1/queues/jobs"


def receive(http, **options):
    return http.post(f"{JOBS}/receive", json=options).raise_for_status().json()["messages"]


def test_a_message_is_sent_received_renewed_and_acked(http, broker):
    sent = http.post(f"{JOBS}/messages", json={"payload": {"n": 1}, "kind": "ship"}).json()
    [message] = receive(http, lease="1m")
    assert (message["id"], message["payload"], sent["created"]) == (sent["id"], {"n": 1}, True)
    receipt = f"/v1/receipts/{message['receipt']}"

    assert http.post(f"{receipt}/renew", json={"lease": 600}).json() == {"cancel_requested": False}
    http.post(f"{receipt}/progress", json={"fraction": 0.5, "note": "half"})
    running = http.get(f"/v1/messages/{sent['id']}").json()
    assert running["progress"] == {"fraction": 0.5, "note": "half"}
    assert running["due_at"] > message["due_at"]

    assert http.post(f"{receipt}/ack", json={"result": [1]}).status_code == 204
    assert broker.ticket(sent["id"]).wait(0) == [1]


def test_a_list_is_sent_all_or_none_and_reports_each_id(http, queue):
    refused = http.post(f"{JOBS}/messages", json=[{"payload": 1}, {"payload": 2, "priority": 999}])
    assert "Item 1" in refused.json()["detail"]
    assert queue.find().count() == 0

    items = [{"payload": n, "key": key} for n, key in enumerate("aba")]
    first, second, third = http.post(f"{JOBS}/messages", json=items).json()
    assert third == {"id": first["id"], "created": False}
    assert {message.id: message.payload for message in queue.find()} == {
        first["id"]: 0,
        second["id"]: 1,
    }


def test_numbers_and_text_come_back_exactly(http):
    payload = '{"big": 123456789012345678901234567890, "price": 1.10, "text": "😀 é"}'
    http.post(f"{JOBS}/messages", content=f'{{"payload": {payload}}}')
    assert payload in http.post(f"{JOBS}/receive").text


@one_database
def test_bytes_travel_as_base64(http, queue):
    encoded = base64.b64encode(b"\x00\xff").decode()
    http.post(f"{JOBS}/messages", json={"payload": encoded, "encoding": "bytes"})
    assert [message.payload for message in queue.find()] == [b"\x00\xff"]
    assert [(one["payload"], one["encoding"]) for one in receive(http)] == [(encoded, "bytes")]


@one_database
def test_any_name_of_a_queue_fits_in_a_path(http, broker):
    for name in ("a/b", "a/messages", "50%", "%2F", "é ?#", "a\nb"):
        http.post(f"/v1/queues/{quote(name, '')}/messages", json={"payload": name})
        assert [message.payload for message in broker.queue(name).find()] == [name]


@one_database
def test_each_way_of_settling_has_its_effect_alone_and_in_a_list(http, queue, broker):
    for action, body, state, attempts in [
        ("retry", {"error": "later", "delay": "1h"}, "retrying", 1),
        ("release", {"delay": 3600}, "scheduled", 0),
        ("fail", {"error": "never"}, "dead", 1),
        ("ack", {}, "done", 1),
    ]:
        queue.send_many([1, 2])
        alone, listed = receive(http, limit=2)
        http.post(f"/v1/receipts/{alone['receipt']}/{action}", json=body).raise_for_status()
        http.post(f"/v1/receipts/{action}", json=[{"receipt": listed["receipt"], **body}])
        for message in (broker.get(alone["id"]), broker.get(listed["id"])):
            assert (message.state, message.attempts) == (state, attempts)
            assert message.last_error == body.get("error")


def test_a_lost_lease_is_a_conflict_and_changes_nothing(http, queue):
    queue.send(1)
    [late] = receive(http, lease=0.001)
    [current] = receive(http, wait=30)
    for action in ("ack", "retry", "release", "fail", "renew"):
        answer = http.post(f"/v1/receipts/{late['receipt']}/{action}")
        assert (answer.status_code, answer.json()["code"]) == (409, "lease_lost")
    both = [{"receipt": late["receipt"]}, {"receipt": current["receipt"]}]
    for action in ("renew", "ack"):
        answers = http.post(f"/v1/receipts/{action}", json=both).json()
        assert [answer["held"] for answer in answers] == [False, True]


@one_database
def test_a_heartbeat_learns_of_a_cancel(http, queue):
    ticket = queue.send(1)
    [message] = receive(http)
    ticket.cancel()
    assert http.post(f"/v1/receipts/{message['receipt']}/renew").json()["cancel_requested"]


@one_database
def test_receive_takes_only_what_its_filters_match(http, queue):
    queue.send({"n": 1}, kind="a")
    queue.send({"n": 2}, kind="b")
    queue.send({"n": 3}, kind="a")
    assert [one["payload"] for one in receive(http, limit=9, kind="b")] == [{"n": 2}]
    assert [one["payload"] for one in receive(http, limit=9, where={"n": {"$gt": 1}})] == [{"n": 3}]


@one_database
def test_a_search_is_paged_and_counted(http, queue):
    queue.send_many({"n": n} for n in range(5))
    search = {"where": json.dumps({"n": {"$gte": 2}}), "state": "ready,held"}
    first = http.get(f"{JOBS}/messages", params={**search, "limit": 2}).json()
    last = http.get(f"{JOBS}/messages", params={**search, "after": first["next"]}).json()
    assert [one["payload"]["n"] for one in first["messages"] + last["messages"]] == [2, 3, 4]
    assert last["next"] is None
    assert http.get(f"{JOBS}/count", params=search).json() == {"count": 3}


@one_database
def test_each_edit_changes_only_what_is_found(http, queue, broker):
    ticket, other = queue.send({"n": 1}), queue.send({"n": 2})
    for edit, arguments, field, value in [
        ("hold", {}, "state", "held"),
        ("resume", {}, "state", "ready"),
        ("assign", {"name": "Ada"}, "assignee", "Ada"),
        ("unassign", {}, "assignee", None),
        ("prioritize", {"priority": 5}, "priority", 5),
        ("patch", {"fields": {"m": 7}}, "payload", {"n": 1, "m": 7}),
        ("reschedule", {"at": "2999-01-01T00:00:00Z"}, "state", "scheduled"),
        ("cancel", {}, "state", "cancelled"),
        ("requeue", {"spread": "1ms"}, "finished_at", None),
        ("move", {"queue": "other"}, "queue", "other"),
    ]:
        body = {"find": {"state": "all", "where": {"n": 1}}, **arguments}
        assert http.post(f"{JOBS}/messages/{edit}", json=body).json()["changed"] == 1, edit
        assert getattr(ticket.get(), field) == value
    assert other.get().trail == []
    http.post(f"{JOBS}/messages/delete", json={"find": {"id": other.id}})
    assert broker.get(other.id) is None


@one_database
def test_an_edit_that_does_not_say_what_to_find_changes_nothing(http, queue):
    queue.send(1)
    for body in ({}, {"find": {"stat": "dead"}}, {"find": {"id": None}}, {"state": "dead"}):
        assert http.post(f"{JOBS}/messages/delete", json=body).status_code == 400
    assert queue.find().count() == 1


@one_database
def test_a_queue_is_configured_paused_and_resumed(http, queue):
    queue.send(1)
    changes = {"max_attempts": 2, "rate": {"limit": 5, "per": "1m"}, "retention": None}
    changed = http.patch(f"{JOBS}/settings", json=changes).json()
    assert changed == http.get(f"{JOBS}/settings").json()
    assert (changed["rate"], changed["retention"]) == ({"limit": 5, "per": 60}, None)
    http.post(f"{JOBS}/pause")
    assert (receive(http), http.get(f"{JOBS}/stats").json()["paused"]) == ([], True)
    http.post(f"{JOBS}/resume")
    assert len(receive(http)) == 1
    assert http.get("/v1/queues").json() == {"queues": ["jobs"]}


@one_database
def test_a_topic_copies_to_the_subscribers_that_match(http):
    topic = "/v1/topics/events"
    http.put(f"{topic}/subscriptions/all")
    http.put(f"{topic}/subscriptions/large", json={"where": {"n": {"$gt": 9}}})
    assert http.get(f"{topic}/subscriptions").json()["queues"]["large"]["where"]

    def reached(n):
        return set(http.post(f"{topic}/messages", json={"payload": {"n": n}}).json()["queues"])

    assert (reached(1), reached(10)) == ({"all"}, {"all", "large"})
    http.delete(f"{topic}/subscriptions/all")
    assert reached(10) == {"large"}


def test_an_attached_tables_rows_are_received_and_shown(http, broker, engine):
    with engine.begin() as conn:
        conn.exec_driver_sql("CREATE TABLE bills (a INT, b VARCHAR(9), PRIMARY KEY (a, b))")
        conn.exec_driver_sql("INSERT INTO bills VALUES (1, '007'), (1, '008')")
    bills = broker.attach("bills")
    bills.migrate()
    bills.enqueue()
    [message] = http.post("/v1/queues/table:bills/receive").json()["messages"]
    http.post(f"/v1/receipts/{message['receipt']}/ack").raise_for_status()
    key = json.dumps(message["id"])
    shown = http.get(f"/v1/queues/table:bills/messages/{quote(key)}").json()
    assert (shown["state"], shown["payload"]) == ("done", {"a": 1, "b": "007"})
    assert "007" in http.get("/message", params={"queue": "table:bills", "id": key}).text
    listed = http.get("/queue", params={"queue": "table:bills", "state": "all"}).text
    assert "007" in listed and "008" in listed


@one_database
def test_the_openapi_document_matches_what_is_served(http, queue):
    document = http.get("/openapi.json").json()
    shapes = {
        name: set(one["properties"]) for name, one in document["components"]["schemas"].items()
    }
    assert all(name.isalpha() for name in shapes)  # Two of one name would show their modules.
    queue.send(1)
    assert set(receive(http)[0]) == shapes["Leased"]
    assert set(http.get(f"{JOBS}/settings").json()) == shapes["Settings"]
    assert shapes["Send"] == {"payload", "encoding", *SendOptions.__annotations__}
    assert shapes["Configure"] == set(SettingChanges.__annotations__)
    references = json.dumps(document).split("#/components/schemas/")[1:]
    assert {reference.partition('"')[0] for reference in references} == set(shapes)
    page = http.get("/docs").text
    assert all(path in page for path in document["paths"])
