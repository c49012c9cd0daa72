"""The inbox and the team's page, through their forms."""

import datetime as dt
import re
from contextlib import ExitStack
from zoneinfo import ZoneInfo

import pytest
import sqlalchemy as sa

import rowq
from rowq.client.queue import address_of
from rowq.model.flow import run
from rowq.model.message import row_of
from rowq.model.outcome import Outcome
from rowq.server import create_app
from rowq.server.dashboard.cases import CaseChanged, Inbox, Settling, fingerprint
from rowq.server.dashboard.team import find_held
from tests.server.forms import load
from tests.server.pages import confirm, count, text_of
from tests.server.serving import client, serving
from tests.support.databases import plain_engine
from tests.support.staging import in_thread, rows

on_sqlite = pytest.mark.databases("sqlite")


@pytest.fixture
def browser_of(serve):
    """`browser_of(name)` is a client whose person has given their name."""
    base = serve()
    with ExitStack() as stack:

        def open_as(name, zone=""):
            http = stack.enter_context(client(base))
            load(http, "/inbox").press("Open inbox", name=name, zone=zone)
            return http

        yield open_as


def take(http, queue="jobs"):
    return load(http, "/inbox").press("Take next", queue=queue)


def at_once(page, button, **typed):
    presses = [in_thread(page.press, button, **typed) for _ in range(4)]
    return [*(one.result(60) for one in presses), page.press(button, **typed)]


def test_a_form_that_is_sent_many_times_works_once_and_says_so_each_time(browser_of, queue):
    tickets, ann = [queue.send(n) for n in range(4)], browser_of("ann")
    presses = [
        ("Finish", {"result": "false"}, "is finished with the result false."),
        ("Put off", {"until": "in 2h"}, "is put off until"),
        ("Put back", {}, "is put back."),
    ]
    for ticket, (button, typed, said) in zip(tickets, presses, strict=False):
        cards = at_once(load(ann, "/inbox"), "Take next", queue="jobs")
        assert {card.url.params["id"] for card in cards} == {str(ticket.id)}
        assert len(queue.assignments()) == 1
        for page in at_once(cards[0], button, **typed):
            assert page.status == 200 and f"Case {ticket.id} of jobs {said}" in page.text
        assert len(ticket.get().trail) == 2
    assert tickets[0].wait(0) is False
    assert [one.get().state for one in tickets] == ["done", "scheduled", "ready", "ready"]

    other = cards[0].press("Finish", result="late")
    assert other.status == 409 and "already dealt with it" in other.text and "late" in other.text
    assert tickets[2].get().state == "ready"


def test_a_case_that_changed_while_held_is_shown_again_and_not_settled(browser_of, queue):
    queue.configure(outcomes={"approve": True, "reject": False})
    ticket = queue.send({"amount": 40})
    old = take(browser_of("ann"))
    queue.find().patch({"amount": 4000})
    new = old.press("approve", comment="small enough")
    assert (new.status, ticket.get().state) == (409, "assigned")
    assert "changed after you opened it" in new.text and '"amount": 4000' in new.text
    assert "changed after you opened it" in old.press("Put off", until="never").text
    new.press("reject")
    assert ticket.wait(0) is False
    assert (ticket.get().trail[-1].by, ticket.get().trail[-1].comment) == ("ann", "small enough")


def test_a_change_is_also_noticed_inside_the_transaction_that_settles(broker, queue):
    queue.send({"amount": 40})
    row = row_of(queue.take("ann"))
    settling = Settling(Outcome(row.id, row.lease_token, "finish"), fingerprint(row), "", "done")
    queue.find().patch({"amount": 4000})
    with pytest.raises(CaseChanged):
        run(Inbox("ann").settle(address_of(queue), settling))
    assert queue.get(row.id).state == "assigned"


def test_a_manager_hands_over_the_cases_shown_and_their_holder_is_told(browser_of, broker, queue):
    ann, mia, legal = browser_of("ann"), browser_of("mia"), broker.queue("legal")
    queue.send_many(range(5))
    legal.send(1, priority=3)
    card = take(ann)
    finished, kept, _ = queue.take("ann"), queue.take("ann"), legal.take("ann")
    queue.take("cy")
    load(ann, "/inbox")
    assert "ann (unverified) 4 jobs 3 , legal 1 cy 1 jobs 1" in load(mia, "/team").text

    page = load(mia, "/team?holder=ann")
    del page.form("Reassign").fields[f"queue=jobs&id={kept.id}"]
    finished.finish()
    later = queue.take("ann")
    wrong = page.press("Reassign", comment="ann is away")
    assert wrong.status == 400 and "Say who gets" in wrong.text
    assert f"queue=jobs&id={kept.id}" not in wrong.form("Reassign").fields
    for _ in range(2):
        done = page.press("Reassign", to="bob", comment="ann is away")
        assert "Reassigned 2. Skipped 1," in done.text
    assert [case.id for case in queue.assignments("ann")] == [kept.id, later.id]

    told = "It was assigned to bob by mia (unverified). Comment: ann is away"
    refused = card.press("Finish", comment="my long note")
    assert refused.status == 409 and told in refused.text and "my long note" in refused.text
    inbox = load(ann, "/inbox")
    assert inbox.text.count(told) == 2 and "finished" not in inbox.text
    assert "No longer yours" not in inbox.press("Dismiss").text
    assert "mia (unverified): ann is away" in load(browser_of("bob"), "/inbox").text

    assert "Unassigned 2." in done.press("Unassign").text
    assert load(ann, "/inbox").text.count("It was unassigned from ann by mia (unverified).") == 2
    held = run(find_held([address_of(queue)], "cy", 9, 3))
    assert (held.counts, held.unlisted) == ({"bob": {"jobs": 1}, "cy": {"jobs": 1}}, [])
    assert run(find_held([address_of(queue)], "cy", 9, 1)).uncounted == ["jobs"]


def test_a_row_with_a_key_of_two_columns_passes_through_both_pages(empty_url):
    with rowq.connect(empty_url) as broker:
        broker.migrate()
        engine = plain_engine(empty_url)
        rows(
            engine, "CREATE TABLE bills (area VARCHAR(9), n INT, total INT, PRIMARY KEY (area, n))"
        )
        rows(engine, "INSERT INTO bills VALUES ('e&u', 7, 40)")
        bills = broker.attach("bills")
        bills.migrate()
        bills.enqueue()
        with serving(create_app(broker, tokens={})) as base, client(base) as http:
            http.cookies["rowq_name"] = "ann"
            take(http, "table:bills")
            team = load(http, "/team?holder=ann")
            assert "Unassigned 1." in team.press("Unassign", by="mia").text
            assert "unassigned from ann" in load(http, "/inbox").text
            card = take(http, "table:bills")
            rows(engine, "UPDATE bills SET total = 4000")
            engine.dispose()
            card = card.press("Finish", result="7")
            assert "changed after you opened it" in card.text
            card.press("Finish")
        assert bills.get(("e&u", 7)).result == 7


@on_sqlite
def test_stages_are_buttons_and_the_next_person_reads_the_trail(browser_of, queue):
    queue.configure(stages=["légal / 2"], outcomes=["done"])
    queue.send(1)
    card = take(browser_of("ann"))
    assert list(card.form("done").buttons) == ["done", "légal / 2", "Put off", "Put back"]
    after = card.press("légal / 2", comment="over <b>my</b> limit")
    assert after.form("Take next").fields["queue"] == "jobs"
    text = take(browser_of("bob"), "légal / 2").text
    assert "Moved from jobs to légal / 2 by ann" in text and "over <b>my</b> limit" in text


@on_sqlite
def test_putting_off_goes_by_the_persons_clock(browser_of, queue):
    ticket, ann = queue.send(1), browser_of("ann", zone="kathmandu")
    card = take(ann)
    past = card.press("Put off", until="2020-01-31 09:00")
    assert "Fri 31 Jan 2020, 09:00 (Asia/Kathmandu) has passed" in past.text
    done = card.press("Put off", until="2040-01-31 09:00")
    assert "put off until Tue 31 Jan 2040, 09:00 (Asia/Kathmandu)" in done.text
    assert ticket.get().due_at == dt.datetime(2040, 1, 31, 3, 15, tzinfo=dt.UTC)

    ticket = queue.send(2)
    take(ann).press("Put off", until="tomorrow at 11:59 pm")
    assert ticket.get().due_at.astimezone(ZoneInfo("Asia/Kathmandu")).time() == dt.time(23, 59)


@on_sqlite
@pytest.mark.parametrize(("sent", "settings"), [({"ttl": 3600}, {}), ({}, {"max_age": 3600})])
def test_a_case_that_would_expire_first_says_so(browser_of, queue, sent, settings):
    queue.configure(**settings)
    ticket = queue.send(1, **sent)
    asked = take(browser_of("ann")).press("Put off", until="in 2h")
    assert "it would never come back" in asked.text
    assert "it would never come back" in asked.press("Put off", until="in 3h").text
    assert ticket.get().state == "assigned"
    asked.press("Put off")
    assert ticket.get().state == "scheduled"


@on_sqlite
def test_a_mistake_returns_the_form_with_what_was_typed(browser_of, broker, queue):
    broker.queue("review").send(1, key="k")
    ticket, ann = queue.send(1, key="k"), browser_of("ann")
    card = take(ann)
    for button, wrong, said in [
        ("Finish", {"result": '{"a": '}, "not JSON"),
        ("Finish", {"comment": "x" * 2001}, "Shorten it"),
        ("Put off", {"until": "soonish"}, "cannot be read"),
        ("Put off", {"until": ""}, "Say until when"),
        ("Put off", {"until": "9999-12-31 23:59"}, "The time"),
        ("Move", {"to": ""}, "Name the queue"),
        ("Move", {"to": "jobs"}, "already"),
        ("Move", {"to": "review"}, "same key"),
        ("Move", {"to": "reveiw"}, "Did you mean review?"),
    ]:
        typed = {"comment": "\nsee <this>", "result": '"ok"', "until": "in 1h", "to": "x"} | wrong
        page = card.press(button, **typed)
        assert page.status in (400, 409) and said in page.text, wrong
        assert typed.items() <= page.form(button).fields.items()
    assert len(ticket.get().trail) == 1
    page.press("Move")
    assert ticket.get().queue == "reveiw"

    named = load(ann, "/inbox/name").press("Open inbox", name="Zoë", zone="Atlantis")
    assert named.status == 400 and named.form("Open inbox").fields["name"] == "Zoë"


@on_sqlite
def test_the_case_just_taken_is_shown_and_take_stays_on_its_queue(browser_of, broker, queue):
    busy, ann = broker.queue("a-busy-queue"), browser_of("ann")
    busy.send_many(range(101))
    busy.find().assign("ann")
    broker.queue("last").send("the last one")
    card = take(ann, "last")
    assert "the last one" in card.text and "the last one" in load(ann, "/inbox").text
    empty = card.press("Move", to="a-busy-queue").press("Take next")
    assert "Nothing can be taken from last" in empty.text
    assert empty.form("Take next").fields["queue"] == "last"
    queue.pause()
    assert "jobs is paused" in take(ann).text
    assert "The first 100 of 101" in load(ann, "/team?holder=ann").text


def test_every_case_is_found_among_many_queues(browser_of, broker, engine):
    names = [f"q{n:03}" for n in range(250)]
    with engine.begin() as conn:
        conn.execute(
            sa.text(
                "INSERT INTO rowq_messages (queue, payload, priority, due_at, holder, holder_name, "
                "lease_token) VALUES (:queue, '1', :priority, NULL, 'person', :name, :token)"
            ),
            [
                {"queue": queue, "priority": priority, "name": name, "token": 2 * n + priority + 9}
                for n, queue in enumerate(names)
                for priority, name in ((-3, "ann"), (4, "bob"))
            ],
        )
    for _ in range(2):  # The second time, they are also remembered.
        inbox = load(ann := browser_of("ann"), "/inbox").text
        assert re.findall(r"(q\d+) / \d+", inbox) == names and "may be more" not in inbox
    team = load(ann, "/team").text
    assert "ann 250 q000 1" in team and "bob 250 q000 1" in team and team.count("q249 1") == 2


@on_sqlite
def test_a_name_that_resembles_a_known_one_is_questioned(browser_of, queue):
    queue.send(1)
    queue.take("ann")
    mia, _ = browser_of("mia"), browser_of("bob")
    asked = load(mia, "/team?holder=ann").press("Reassign", to="Bob")
    assert "Did you mean bob?" in asked.text and queue.assignments("ann")
    assert "Did you mean bob?" in text_of(confirm(mia, count(mia, "assign"), answer="bobb", by="m"))
    assert "Nobody has opened an inbox as Bob" in asked.press("Reassign").text
    done = load(mia, "/team?holder=Bob").press("Reassign", to="bob")
    assert "Reassigned 1." in done.text and "Nobody" not in done.text


@on_sqlite
def test_an_overdue_case_is_put_off_until_a_weekday_and_comes_back(browser_of, queue, engine):
    ticket = queue.send(1, ttl=600)
    card = take(browser_of("ann", zone="Tokyo"))
    rows(engine, "UPDATE rowq_messages SET expires_at = '2020-01-01 00:00:00'")
    assert re.search(
        r"put off until Mon .*, 17:00", card.press("Put off", until="monday 17:00").text
    )
    assert (ticket.get().state, ticket.get().expires_at) == ("scheduled", None)
