"""An edit in the dashboard changes the messages that were counted for it, once, and no others."""

import contextlib
import time
from datetime import timedelta

import pytest

import rowq
from rowq.client import confirmed_edits
from rowq.server import create_app
from tests.queue.test_attached import make_table
from tests.server.forms import Page, load
from tests.server.pages import confirm, count, text_of
from tests.server.serving import client, serving
from tests.support.databases import autocommit
from tests.support.proxy import Proxy
from tests.support.staging import SERVERS, ack_all, open_transaction, payloads, rows, together
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    """So that a few dozen messages take several reads to count, and several commits to edit."""
    monkeypatch.setattr(confirmed_edits, "_PART_ROWS", 10)
    monkeypatch.setattr(confirmed_edits, "_LISTED_ROWS", 20)


def kill(queue, total, error="no"):
    queue.send_many(range(total))
    for delivery in queue.receive(total):
        delivery.fail(error)


def test_messages_that_arrive_or_come_to_match_after_the_count_are_left_alone(http, queue):
    queue.send({"n": 0})
    queue.send_many({"n": 1} for _ in range(40))
    page = count(http, "delete", where="n=1")
    assert "Delete 40 messages in jobs?" in text_of(page)
    queue.send_many({"n": 1} for _ in range(25))
    queue.find(where={"n": 0}).patch({"n": 1})
    assert "Deleted 40 messages in jobs" in text_of(confirm(http, page))
    assert queue.find().count() == 26


def test_the_count_is_exact_wherever_the_matches_lie(http, queue):
    queue.send_many({"n": n} for n in range(900))
    ack_all(queue.receive(850))
    page = count(http, "delete", state="all", where="n>=605")
    assert "Delete 295 messages in jobs?" in text_of(page)
    assert "50 ready 245 done" in text_of(page)
    assert queue.find("all").count() == 900


def test_a_second_confirmation_does_not_run_a_message_again(http, serve, queue):
    kill(queue, 1)
    first, second, stale_delete = (
        count(http, action, state="all") for action in ("requeue", "requeue", "delete")
    )
    assert "Requeued 1 message in jobs" in text_of(confirm(http, first))
    queue.receive()[0].fail("no")  # It is dead again, and so matches again.
    with client(serve()) as another_server:
        again = text_of(confirm(another_server, first))
    assert "Requeued 1 message in jobs" in again and "confirmed already" in again
    for page in (second, stale_delete):
        said = text_of(confirm(http, page))
        assert "d 0 messages in jobs" in said and "Skipped 1 message" in said
    assert [message.state for message in queue.find("all")] == ["dead"]


def test_a_message_that_ran_or_was_edited_since_the_count_is_skipped(http, queue):
    queue.send_many({"n": n} for n in range(4))
    page = count(http, "delete")
    retried, running = queue.receive(2)
    retried.retry(delay=0)
    queue.find(where={"n": 2}).patch({"amount": 9})
    said = text_of(confirm(http, page))
    assert "Deleted 1 message in" in said and "Skipped 3 messages" in said
    assert sorted(one["n"] for one in payloads(queue.find())) == [0, 1, 2]
    running.ack()


def test_two_servers_that_apply_one_confirmation_share_the_work(serve, queue):
    kill(queue, 45)
    with client(serve()) as one, client(serve()) as other:
        page = count(one, "requeue", state="dead")
        together(lambda n: confirm((one, other)[n], page), 2)
        assert "Requeued 45 messages in jobs" in text_of(one.get(page.url))
    requeues = [[entry.event for entry in one.trail].count("requeued") for one in queue.find()]
    assert requeues == [1] * 45


def test_under_all_only_what_the_edit_applies_to_is_counted(http, queue):
    kill(queue, 2)
    queue.send_many(range(8))
    ack_all(queue.receive(3))
    assert "Cancel 5 messages" in text_of(count(http, "cancel", state="all"))
    said = text_of(count(http, "requeue", state="all"))
    assert "Requeue 5 messages" in said
    assert "3 messages already succeeded, and will run again" in said
    assert "succeeded" not in text_of(count(http, "requeue", state="dead"))
    assert "Nothing to resume" in text_of(count(http, "resume", state="all"))


def test_a_group_of_errors_is_requeued_without_those_that_resemble_it(http, queue):
    for error in ("order 1 timed out", "order 22 timed out", "order form timed out"):
        kill(queue, 1, error)
    group = {"state": "dead", "error_group": "order * timed out"}
    assert "2 order * timed out" in text_of(http.get("/queue?queue=jobs"))
    assert http.get("/queue", params={"queue": "jobs", **group}).text.count("/message?") == 2
    confirm(http, count(http, "requeue", **group))
    assert [one.last_error for one in queue.find("dead")] == ["order form timed out"]


@pytest.mark.parametrize("key_kind", ["uuid", "composite"])
def test_rows_of_an_attached_table_are_bound_too(http, broker, engine, key_kind):
    queue = make_table(broker, engine, key_kind, count=25)
    queue.enqueue()
    page = count(http, "cancel", queue.name)
    queue.receive()[0].retry(delay=0)
    assert "Cancelled 24 messages" in text_of(confirm(http, page))
    requeue = count(http, "requeue", queue.name, state="all")
    assert "Requeued 24 messages" in text_of(confirm(http, requeue))
    assert http.get("/queue", params={"queue": queue.name}).status_code == 200


@contextlib.contextmanager
def refusing_history(url, database, first_id):
    """The database raises an error when a message from that id on is to enter history."""
    head = "CREATE TRIGGER refuse BEFORE INSERT ON rowq_history FOR EACH ROW"
    signal = "SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'no room'"
    creation, removal = {
        "sqlite": (
            f"{head} WHEN NEW.id >= {first_id} BEGIN SELECT RAISE(ABORT, 'no room'); END",
            "DROP TRIGGER refuse",
        ),
        "postgresql": (
            "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql "
            "AS $$BEGIN RAISE 'no room'; END$$; "
            f"{head} WHEN (NEW.id >= {first_id}) EXECUTE FUNCTION refuse()",
            "DROP FUNCTION refuse CASCADE",
        ),
    }.get(
        database, (f"{head} IF NEW.id >= {first_id} THEN {signal}; END IF", "DROP TRIGGER refuse")
    )
    with autocommit(url) as conn:
        conn.exec_driver_sql(creation)
        try:
            yield
        finally:
            conn.exec_driver_sql(removal)


def test_an_edit_that_fails_midway_says_how_far_it_got_and_can_go_on(http, queue, url, database):
    queue.send_many(range(35))
    page = count(http, "cancel")
    with refusing_history(url, database, [one.id for one in queue.find()][25]):
        stopped = confirm(http, page)
    assert stopped.status_code == 500
    assert "Cancelled 20 of 35 messages" in text_of(stopped) and "no room" in text_of(stopped)
    assert queue.find("cancelled").count() == 20
    queue.send("later")
    assert "Cancelled 35 messages in jobs" in text_of(confirm(http, page))
    assert payloads(queue.find()) == ["later"]


@pytest.mark.databases(*SERVERS)
@pytest.mark.parametrize("tokens", [{}, {"secret": "admin"}], ids=["open", "logged in"])
def test_progress_is_shown_and_is_still_told_when_the_database_has_gone(queue, url, engine, tokens):
    queue.send_many(range(35))
    with (
        Proxy(url) as proxy,
        rowq.connect(proxy.url) as broker,
        serving(create_app(broker, tokens=tokens)) as base,
        client(base) as http,
    ):
        form = {}
        if tokens:
            http.post("/login", data={"token": "secret"})
            form["by"] = "mia"
            form["form_key"] = (
                load(http, "/queue?queue=jobs").form("Pause queue").fields["form_key"]
            )
        page = count(http, "cancel", **form)
        name = page.url.params["confirmation"]
        with open_transaction(engine) as conn:
            conn.exec_driver_sql(
                f"SELECT 1 FROM rowq_confirmation_parts WHERE confirmation = '{name}' "
                "AND part = 2 FOR UPDATE"
            )
            assert http.post(page.url.raw_path.decode(), data=form).is_redirect
            wait_until(lambda: "Cancelled 20 of 35" in text_of(http.get(page.url)))
            assert "It goes on if you leave" in text_of(http.get(page.url))
            proxy.close()
            wait_until(lambda: "It stopped" in text_of(http.get(page.url)), 120)
        stopped = confirm(http, page, **form)
    assert stopped.status_code == 503 and "Cancelled 20 of 35" in text_of(stopped)
    assert "127.0.0.1" not in text_of(stopped)
    assert queue.find("cancelled").count() == 20


def test_a_move_to_an_unknown_queue_is_questioned_first(http, queue, broker):
    broker.queue("review").send(0)
    ticket = queue.send(1)
    page = count(http, "move")
    for bad in ("", "jobs", "table:x"):
        assert confirm(http, page, answer=bad).status_code == 400
    asked = Page(http, confirm(http, page, answer="reveiw"))
    assert "Did you mean review?" in asked.text
    asked = asked.press("Yes, move", answer="revue")
    assert "no queue named revue" in asked.text and ticket.get().queue == "jobs"
    asked.press("Yes, move")
    assert "To revue" in text_of(confirm(http, page, answer="review"))
    assert ticket.get().queue == "revue"


def test_an_assign_or_a_move_records_its_first_author(http, queue, broker):
    ticket = queue.send(1)
    broker.queue("review").send(0)
    for action, answer, event in (("assign", "ann", "assigned"), ("move", "review", "moved")):
        page = count(http, action)
        nameless = confirm(http, page, answer=answer, comment="<b>Urgent")
        assert nameless.status_code == 400 and "&lt;b&gt;Urgent" in nameless.text
        confirm(http, page, answer=answer, by="Zoë", comment="Urgent")
        assert f"To {answer} , by Zoë (unverified)." in text_of(
            confirm(http, page, answer=answer, by="bob")
        )
        entry = ticket.get().trail[-1]
        assert (entry.event, entry.by, entry.comment) == (event, "Zoë", "Urgent")


def test_an_edit_is_noticed_in_a_full_trail_that_keeps_its_length_and_its_move(http, queue, broker):
    ticket = broker.queue("other").send({"n": 0})
    broker.queue("other").find().move("jobs", comment='},{"at"')
    for n in range(20):
        time.sleep(0.002)  # SQLite's clock counts milliseconds, and each entry needs its own time.
        queue.find().patch({"n": n})
    page = count(http, "delete")
    queue.find().patch({"n": 99})
    assert ticket.get().trail[0].event == "moved"
    assert "Skipped 1 message" in text_of(confirm(http, page))


def test_an_old_confirmation_is_refused_and_later_forgotten(http, queue, broker, engine):
    queue.send(1)
    page = count(http, "delete")

    def age(hours):
        [(at,)] = rows(engine, "SELECT counted_at FROM rowq_confirmations")
        earlier = at - timedelta(hours=hours) if not isinstance(at, str) else None
        when = ":at" if earlier else f"datetime(counted_at, '-{hours} hours')"
        rows(engine, f"UPDATE rowq_confirmations SET counted_at = {when}", at=earlier)

    age(2)
    assert "This count is too old" in text_of(confirm(http, page))
    age(24)
    broker.upkeep()
    assert confirm(http, page).status_code == 404
    assert rows(engine, "SELECT * FROM rowq_confirmation_parts") == []
    assert queue.find().count() == 1


@pytest.mark.databases("sqlite")
def test_bad_input_is_refused_and_keeps_what_was_typed(http, queue, engine):
    queue.send(1)
    refused = count(http, "delete", where="total>>")
    assert refused.status_code == 400 and 'value="total&gt;&gt;"' in refused.text
    assert "cannot be requeued" in text_of(count(http, "requeue", state="ready"))
    for action, form in (("burn", {}), ("delete", {"state": "odd"}), ("delete", {"tenant": "\0"})):
        assert count(http, action, **form).status_code == 400
    assert rows(engine, "SELECT * FROM rowq_confirmations") == []
    page = count(http, "reschedule")
    assert 'value="soonish"' in confirm(http, page, answer="soonish").text
    for changed in ({"queue": "other"}, {"confirmation": "\0"}, {"confirmation": ""}):
        assert http.post(page.url.copy_merge_params(changed)).status_code == 404


@pytest.mark.databases(*SERVERS)
def test_a_message_that_stays_locked_is_skipped(http, queue, engine, monkeypatch):
    monkeypatch.setattr(confirmed_edits, "LOCK_SECONDS", 0)
    locked, _ = queue.send("locked"), queue.send("free")
    page = count(http, "delete")
    with open_transaction(engine) as conn:
        conn.exec_driver_sql(f"SELECT 1 FROM rowq_messages WHERE id = {locked.id} FOR UPDATE")
        said = text_of(confirm(http, page))
    assert "Deleted 1 message in" in said and "Skipped 1 message" in said
    assert payloads(queue.find()) == ["locked"]


def test_messages_that_fall_due_after_the_count_are_still_changed(http, queue, engine):
    queue.send_many(range(4))
    for delivery in queue.receive(3):
        delivery.retry("no", delay=600)
    page = count(http, "cancel", state="retrying")
    rows(engine, "UPDATE rowq_messages SET due_at = sent_at")
    assert "Cancelled 3 messages in jobs" in text_of(confirm(http, page))
    assert payloads(queue.find()) == [3]


def test_running_jobs_are_said_to_be_asked_to_stop(http, queue):
    queue.send_many(range(16))
    queue.receive(3, lease=600)
    assert "Asked 3 to stop in" in text_of(confirm(http, count(http, "cancel", state="running")))
    queue.receive(2, lease=600)
    said = text_of(confirm(http, count(http, "cancel")))
    assert "Cancelled 11 messages, and asked 2 to stop in jobs" in said
    assert "Skipped 3 messages" in said and "asked to stop already" in said


def test_a_rescheduled_message_that_cannot_run_is_given_its_reason(http, queue):
    head, follower = queue.send(1, group="g"), queue.send(2, group="g")
    owner = queue.send(3, key="k", priority=9, tenant="acme")
    queue.receive(lease=600)
    successor = queue.send(4, key="k", on_duplicate="replace", tenant="acme")
    expiring = queue.send(5, ttl=600)
    for ticket, blocker in ((follower, head), (successor, owner)):
        page = confirm(http, count(http, "reschedule", id=ticket.id), answer="now")
        assert "but it cannot run" in text_of(page) and "It is blocked" in text_of(page)
        for text in (page.text, http.get(f"/message?id={ticket.id}").text):
            assert f'href="/message?id={blocker.id}"' in text
    said = text_of(confirm(http, count(http, "reschedule"), answer="in 2h"))
    assert "Rescheduled 4 messages in jobs, but 3 cannot run" in said
    assert f"Message {expiring.id} : Its ttl ends before it can run" in said
    queue.tenant("acme").pause()
    assert "acme, is paused" in text_of(http.get(f"/message?id={successor.id}"))


def test_a_dead_messages_payload_is_patched(http, queue):
    ticket = queue.send({"customer": {"email": "ann@"}, "total": 5})
    queue.receive()[0].fail("no")
    assert "Patch…" in text_of(http.get(f"/message?id={ticket.id}"))
    page = count(http, "patch", state="all", id=ticket.id)
    assert '"email": "ann@"' in text_of(page)
    wrong = confirm(http, page, answer="total={")
    assert wrong.status_code == 400 and "total={" in wrong.text
    done = confirm(http, page, answer="customer.email=ann@example.com\r\ntotal = 7\r\n", by="mia")
    assert "Patched 1 message" in text_of(done)
    assert ticket.get().payload == {"customer": {"email": "ann@example.com"}, "total": 7}
    assert (ticket.get().state, ticket.get().trail[-1].by) == ("dead", "mia")
