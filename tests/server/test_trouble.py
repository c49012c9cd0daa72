"""What the dashboard shows an operator when things go wrong."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

import rowq
from rowq.client import doctor
from rowq.client.broker import backend_of
from rowq.client.queue import address_of
from rowq.model.figures import WorkerReport
from rowq.model.flow import run
from rowq.model.streaming import Offset
from rowq.pipeline import Stream
from rowq.server.dashboard import status
from rowq.store.reads import overview
from tests.server.pages import confirm, count, text_of
from tests.support.staging import ack_all, rows
from tests.support.waiting import wait_until

on_sqlite = pytest.mark.databases("sqlite")


def set_back(engine, table, columns, **span):
    """As if the rows had last been written that long ago."""
    moment = datetime.now(UTC) - timedelta(**span)
    value = moment if engine.dialect.name == "postgresql" else f"{moment:%Y-%m-%d %H:%M:%S}"
    with engine.begin() as conn:
        for column in columns.split():
            conn.execute(sa.text(f"UPDATE {table} SET {column} = :at"), {"at": value})


def found_ids(http, **criteria):
    page = http.get("/queue", params={"queue": "jobs", "patient": 1, **criteria})
    return sorted(map(int, re.findall(r"/message\?queue=jobs&amp;id=(\d+)", page.text)))


def test_the_front_page_opens_with_doctors_findings_and_orders_queues_by_them(http, broker):
    for n in range(26):
        broker.queue(f"a{n}").configure(max_attempts=3)
    broker.queue("y-dying").send_many(range(3))
    for delivery in broker.queue("y-dying").receive(3):
        delivery.fail("no")
    broker.queue("z-stuck").send_many(range(12))
    page = http.get("/?patient=1")
    expected = [one.text for one in doctor.examine(broker, 300) if one.check == "queues"]
    assert expected == ["y-dying has 3 dead.", "z-stuck has 12 ready, and no worker."]
    assert f"warning {expected[1]}" in text_of(page).partition("rowq doctor ")[2][:60]
    assert expected[0] in text_of(page)
    listed = re.findall(r'<th scope="row" class="fill"><a[^>]*>([^<]*)', page.text)
    assert listed[:3] == ["z-stuck", "y-dying", "a0"] and len(listed) == 25
    second = text_of(http.get("/?patient=1&skip=25"))
    assert "Finished every minute" in second and "a9" in second


@on_sqlite
def test_a_long_queue_is_counted_further_once_all_have_been_checked(http, queue):
    queue.send_many(range(2_100))
    assert "jobs has 2,100 ready" in text_of(http.get("/?patient=1"))


@on_sqlite
def test_queues_that_there_was_no_time_to_check_are_counted(http, broker, monkeypatch):
    monkeypatch.setattr(status, "_QUICK_SECONDS", 0)
    for name in "abc":
        broker.queue(name).send(1)
    broker.queue("c").receive()[0].fail("no")
    said = text_of(http.get("/"))
    assert "c has 1 dead" in said and "no time to check 2 of the queues" in said
    assert "no time" not in text_of(http.get("/?patient=1"))


def test_lost_workers_overdue_schedules_and_silent_streams_stay_listed(http, broker, queue, engine):
    broker.schedule("hourly", "0 * * * *", queue.task(lambda: None).draft())
    with rowq.Worker(broker):
        wait_until(broker.schedules)
    backend_of(broker).report(WorkerReport("killed", "web-3", 4711, ["jobs"], 8, 2))
    broker.queue("events").send(1)
    Stream(broker, "lake", "events", 10).advance(Offset(0, 0))
    assert not re.search("lost|overdue|silent", text_of(http.get("/workers")))

    set_back(engine, "rowq_workers", "seen_at", minutes=10)
    set_back(engine, "rowq_streams", "seen_at", minutes=10)
    set_back(engine, "rowq_schedules", "seen_at counted_until next_at", hours=2)
    broker.upkeep()
    listed = text_of(http.get("/workers")) + text_of(http.get("/schedules"))
    front = text_of(http.get("/?patient=1"))
    for mark in ("web-3 4711 lost", "hourly in code overdue", "lake silent"):
        assert mark in listed
    for finding in ("process 4711 on web-3", "The schedule hourly was due", "The stream lake"):
        assert finding in front
        assert any(finding in one.text for one in doctor.examine(broker, 300))
    assert broker.workers() == []

    rows(engine, "UPDATE rowq_schedules SET removed_at = seen_at")
    assert "hourly" not in text_of(http.get("/schedules"))


def test_dead_and_retrying_messages_are_grouped_by_error(http, queue):
    queue.send_many(range(6))
    for n, delivery in enumerate(queue.receive(6)):
        if n < 3:
            delivery.fail(f"order {n} is unknown" if n else "declined")
        else:
            delivery.retry(TimeoutError(f"after {n} s"), delay=600)
    said = text_of(http.get("/queue?queue=jobs"))
    assert "Dead, by error 2 order * is unknown Requeue… 1 declined" in said
    assert "Retrying, by error 3 TimeoutError: after * s" in said
    page = count(http, "reschedule", state="retrying", error_group="TimeoutError: after * s")
    confirm(http, page, answer="now")
    assert queue.stats().ready == 3


def test_error_search_ignores_case_and_stray_spaces(http, queue):
    errors = ["Connection Refused", "ÉCHEC: Ошибка", "a*b [x] 5% \\d? (^.$) 😀", "connection"]
    ids = [queue.send(error).id for error in errors]
    for delivery in queue.receive(4):
        delivery.fail(delivery.payload)
    for typed, matches in [
        ("  connection   REFUSED ", [0]),
        ("échec: оШИБКА", [1]),
        ("echec", []),
        ("A*B [X] 5% \\D? (^.$) 😀", [2]),
        *((special, [2]) for special in "*[]%?.\\"),
    ]:
        assert found_ids(http, state="dead", error=typed) == [ids[n] for n in matches], typed


def test_waiting_times_are_charted_beside_throughput(http, queue):
    queue.send_many(rowq.Draft(n, at=datetime.now(UTC) - timedelta(minutes=n)) for n in (10, 30))
    ack_all(queue.receive(2))
    earlier, latest = run(
        address_of(queue).database.read(lambda tx: overview.waits(tx, "jobs", 2, 120))
    )
    assert earlier == [] and [wait // 300 for wait in sorted(latest)] == [2, 6]
    said = text_of(http.get("/queue?queue=jobs"))
    assert "Finished every minute" in said and "Waited to start, in minutes" in said


def test_escapes_are_shown_as_letters_and_a_large_payload_has_a_preview(http, queue, engine):
    small = json.dumps({"name": "Zoë 東京 😀", "path": "C:\\u00e9", "turn": "\u202e"})
    large = json.dumps({"title": "Привет", "text": "x" * 20_000})
    for text in (small, large):
        rows(engine, "INSERT INTO rowq_messages (queue, payload) VALUES ('jobs', :text)", text=text)
    listed = text_of(http.get("/queue?queue=jobs"))
    shown = text_of(http.get(f"/message?id={found_ids(http)[0]}"))
    for part in ('"Zoë 東京 😀"', '"C:\\\\u00e9"', '"\\u202e"'):
        assert part in listed and part in shown
    assert '(20 KiB) {"title": "Привет", "text": "xxx' in listed and "x" * 200 not in listed


def test_tenants_are_listed_largest_first_and_one_can_be_paused(http, queue):
    def tenants(**criteria):
        said = text_of(http.get("/queue", params={"queue": "jobs", **criteria}))
        return "being counted" not in said and said.partition("Action ")[2].partition(" State")[0]

    queue.configure(tenant_max_running=4)
    queue.tenant("big & co").configure(rate=rowq.Rate(10, per=60))
    queue.send_many(rowq.Draft(n, tenant="big & co") for n in range(5))
    queue.receive(lease=600)
    queue.send(1, tenant="acme")
    both = r"big & co 4 4 \d+ s 1 0 4 10 in 60 s Pause acme 1 1 \d+ s 0 0 4 – Pause"
    assert re.fullmatch(both, wait_until(tenants))
    assert "big" not in wait_until(lambda: tenants(tenant="acme"))

    assert http.post("/pause", params={"queue": "jobs", "only": "big & co"}).is_redirect
    assert "big & co paused" in wait_until(tenants)
    assert [one.tenant for one in queue.receive(10)] == ["acme"]
    http.post("/resume", params={"queue": "jobs", "only": "big & co"})
    assert http.post("/pause?queue=jobs&only=").status_code == 400
    assert not queue.tenant("big & co").stats().paused and not queue.settings().paused


@on_sqlite
def test_a_page_refreshes_only_when_asked_and_keeps_its_policy(http, queue):
    queue.send(1)
    for path in ("/?", "/workers?", "/queue?queue=jobs&"):
        plain, refreshing = http.get(path), http.get(f"{path}refresh=10")
        assert "refresh=10" in plain.text
        assert not re.search(r"<script|\sstyle=|\son\w+=", plain.text)
        policy = refreshing.headers["content-security-policy"]
        added = policy.removeprefix(plain.headers["content-security-policy"])
        assert re.fullmatch(r"; script-src 'sha256-[^']+'", added)


@on_sqlite
def test_a_queue_for_people_is_not_warned_about_for_having_no_worker(http, queue):
    queue.send(1)
    assert "warning jobs has 1 ready, and no worker" in text_of(http.get("/"))
    queue.configure(outcomes=["approve"])
    assert "note jobs has 1 ready, for people to take" in text_of(http.get("/"))
    queue.pause()
    assert "warning jobs has 1 ready, and is paused" in text_of(http.get("/"))


def warnings_of(broker):
    found = [one for one in doctor.examine(broker, 300) if one.level == "warning"]
    return [f"{one.text} {one.remedy}" for one in found if one.check != "versions"]


@pytest.mark.parametrize("action", ["retry", "fail"])
def test_a_queue_whose_jobs_fail_comes_first_with_its_error(http, broker, queue, action):
    broker.queue("a-stuck").send(1)
    queue.send_many(range(12))
    for delivery in queue.receive(12):
        error = ConnectionError(f"HTTP 503 for order {delivery.payload}")
        getattr(delivery, action)(error, **({"delay": 600} if action == "retry" else {}))
    said = r"jobs has 12 that [^.]*\. The error: ConnectionError: HTTP 503"
    assert re.search(rf"rowq doctor warning {said}", text_of(http.get("/?patient=1")))
    assert any(re.match(said, one) for one in warnings_of(broker))
    queue.send_many(range(130))
    ack_all(queue.receive(130))
    assert not any("jobs" in one for one in warnings_of(broker))


def test_a_queue_whose_only_worker_or_stream_was_killed_gets_that_cause(
    http, broker, queue, engine
):
    queue.send(1)
    queue.receive(lease=600)
    backend_of(broker).report(WorkerReport("killed", "web-3", 4711, ["jobs"], 8, 1))
    broker.queue("events").send_many(range(30))
    Stream(broker, "lake", "events", 10).advance(Offset(0, 0))
    broker.queue("clicks").configure(max_attempts=3)
    Stream(broker, "idle", "clicks", 10).advance(Offset(0, 0))
    broker.queue("clicks").send(1)
    set_back(engine, "rowq_workers", "seen_at", minutes=1)
    set_back(engine, "rowq_streams", "seen_at", minutes=10)
    for said in (" ".join(warnings_of(broker)), text_of(http.get("/?patient=1"))):
        assert "jobs has 1 running, and no worker: process 4711 on web-3" in said
        assert "The stream lake holds 10 of events" in said and "stream idle reads clicks" in said
        assert "rowq worker" not in said and "from its checkpoint" in said


def test_a_search_that_finds_nothing_points_to_matches_in_other_states(http, queue):
    queue.send_many({"order": n} for n in range(3))
    queue.receive()[0].fail("no")
    page = http.get("/queue", params={"queue": "jobs", "where": "order=0"})
    assert "No live message matches. But 1 dead does." in text_of(page)
    assert "state=dead&amp;where=order%3D0" in page.text


def test_paused_tenants_and_those_with_only_dead_messages_are_listed(http, queue):
    def tenants(**criteria):
        said = text_of(http.get("/queue", params={"queue": "jobs", **criteria}))
        return "being counted" not in said and said

    queue.send(0, tenant="all-dead")
    queue.receive()[0].fail("no")
    assert "all-dead 0 0 – 0 1" in wait_until(tenants)
    queue.send_many(rowq.Draft(n, tenant=f"t{n % 12:03}") for n in range(23))
    assert http.post("/pause", params={"queue": "jobs", "only": "t011 "}).is_redirect
    assert http.post("/pause", params={"queue": "jobs", "only": "nobody"}).status_code == 404
    assert [one.tenant for one in queue.tenants() if one.paused] == ["t011"]
    wait_until(lambda: "t011 paused" in (tenants() or ""))
    assert len(found_ids(http, tenant="t001 ")) == 2
    assert len(found_ids(http, tenant="all-dead", state="dead")) == 1
    assert "Action" not in wait_until(lambda: tenants(tenant="nobody"))
