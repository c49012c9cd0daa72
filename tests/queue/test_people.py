"""The trail of a case, and a queue's outcomes and stages."""

import datetime as dt

import pytest

import rowq
from tests.support.databases import plain_engine
from tests.support.staging import open_transaction, rows

OUTCOMES = {"approve": True, "reject": False, "partly": {"share": 1, "final": False}, "drop": None}


def story(message):
    return [(entry.event, entry.by, entry.comment) for entry in message.trail]


@pytest.mark.parametrize("options", [{}, {"key": "k", "group": "g"}])
def test_the_trail_says_who_did_what_and_the_next_person_gets_it(broker, queue, options):
    ticket, review = queue.send(1, **options), broker.queue("review")
    queue.take("ann").unassign(comment="not my field")
    queue.take("bob").defer(dt.datetime(2020, 1, 1, tzinfo=dt.UTC), comment=" call back 😀\n")
    queue.take("ann").move("review", comment="over my limit")
    assert story(review.take("cy"))[-2:] == [
        ("moved", "ann", "over my limit"),
        ("taken", "cy", None),
    ]
    review.find(assignee="cy").assign("dee", by="mia", comment="cy is away")
    review.assignments("dee")[0].finish(False, comment="no receipt")
    assert ticket.wait(0) is False
    assert story(ticket.get()) == [
        *[("taken", "ann", None), ("unassigned", "ann", "not my field")],
        *[("taken", "bob", None), ("deferred", "bob", "call back 😀")],
        *[("taken", "ann", None), ("moved", "ann", "over my limit")],
        *[("taken", "cy", None), ("assigned", "mia", "cy is away")],
        ("finished", "dee", "no receipt"),
    ]


def test_a_row_of_an_attached_table_has_a_trail_and_outcomes_too(empty_url):
    with rowq.connect(empty_url) as broker:
        broker.migrate()
        engine = plain_engine(empty_url)
        rows(engine, "CREATE TABLE bills (id INT PRIMARY KEY)")
        rows(engine, "INSERT INTO bills VALUES (7)")
        engine.dispose()
        bills = broker.attach("bills")
        bills.migrate()
        bills.enqueue()
        bills.configure(outcomes=OUTCOMES)
        bills.take("ann").finish(outcome="reject", comment="twice billed")
        assert bills.get(7).result is False
        assert story(bills.get(7)) == [("taken", "ann", None), ("finished", "ann", "twice billed")]
        with pytest.raises(rowq.InvalidInput, match="no stages"):
            bills.configure(stages=["review"])


def test_the_earlier_holder_is_told_what_happened(queue):
    for edit, told in [
        (lambda found: found.assign("bob", by="mia", comment="urgent"), "to bob by mia.*urgent"),
        (lambda found: found.unassign(by="mia"), "unassigned from ann by mia"),
        (lambda found: found.move("other", by="mia"), "moved from jobs to other by mia"),
        (lambda found: found.cancel(), "was cancelled"),
        (lambda found: found.delete(), "has left this queue"),
    ]:
        queue.send(1)
        case = queue.take("ann")
        edit(queue.find(id=case.id))
        with pytest.raises(rowq.LeaseLost, match=told):
            case.finish()


def test_declared_outcomes_are_the_only_results(queue):
    assert list(queue.configure(outcomes=OUTCOMES).outcomes.items()) == list(OUTCOMES.items())
    for name, result in OUTCOMES.items():
        by_name, by_result = queue.send(1), queue.send(2)
        queue.take("ann").finish(outcome=name)
        queue.take("ann").finish(result)
        for ticket in (by_name, by_result):
            assert (repr(ticket.wait(0)), ticket.get().trail[-1].note) == (repr(result), name)
    queue.send(3)
    case = queue.take("ann")
    for wrong in ({"result": "false"}, {"result": 1}, {"outcome": "maybe"}):
        with pytest.raises(rowq.InvalidInput, match="approve, reject, partly, drop"):
            case.finish(**wrong)
    assert queue.configure(outcomes=None).outcomes == {}
    with pytest.raises(rowq.InvalidInput, match="declares no outcomes"):
        case.finish(outcome="approve")
    case.finish("anything")


def test_stages_bind_people_and_not_programs(queue):
    assert queue.configure(stages=["legal", "fraud"], outcomes=["done"]).stages == [
        "legal",
        "fraud",
    ]
    tickets = [queue.send(n) for n in range(3)]
    case = queue.take("ann")
    with pytest.raises(rowq.InvalidInput, match="one of its stages"):
        case.move("leagl")
    case.move("legal")
    moved, acked = queue.receive(2)
    moved.move("elsewhere")
    acked.ack(7)
    assert [ticket.get().queue for ticket in tickets] == ["legal", "elsewhere", "jobs"]
    assert story(tickets[1].get()) == [("moved", None, None)]


def test_a_finish_may_be_repeated_and_rolls_back_with_the_caller(queue, engine):
    ticket = queue.send(1)
    case = queue.take("ann")
    with open_transaction(engine) as conn:
        case.finish("first", comment="rolled back", conn=conn)
    case.finish("second")
    case.finish("second")
    assert (ticket.wait(0), story(ticket.get())[1:]) == ("second", [("finished", "ann", None)])


@pytest.mark.databases("sqlite")
def test_bad_declarations_and_comments_are_refused(queue):
    queue.send(1)
    case = queue.take("ann")
    for call in (
        *(
            lambda bad=bad: queue.configure(outcomes=bad)
            for bad in ("approve", [1], {"": 1}, {"a": object()}, {"a": "x" * 2001})
        ),
        *(lambda bad=bad: queue.configure(stages=bad) for bad in ("x", ["jobs"], ["table:t"])),
        *(lambda bad=bad: case.unassign(comment=bad) for bad in (1, "\0", "x" * 2001)),
        lambda: case.finish(1, outcome="approve"),
        lambda: queue.find().unassign(by=""),
    ):
        with pytest.raises(rowq.InvalidInput):
            call()
    assert story(queue.get(case.id)) == [("taken", "ann", None)]


def test_every_edit_records_who_made_it(queue):
    ticket, found = queue.send({"n": 1}), queue.find("all")
    edits = [("hold",), ("resume",), ("reschedule",), ("prioritize", 3), ("patch", {"n": 2})]
    for name, *arguments in [*edits, ("cancel",), ("requeue",)]:
        getattr(found, name)(*arguments, by="mia", comment=name)
        assert story(ticket.get())[-1][1:] == ("mia", name)
    queue.receive()
    found.cancel(by="mia")
    assert story(ticket.get())[-1] == ("cancel requested", "mia", None)


def test_a_second_person_is_nobody_who_held_the_case_before_it_came(broker, queue):
    review = broker.queue("review")
    review.configure(second_person=True)
    ticket = queue.send({"n": 0})
    queue.take("ann").unassign()
    queue.take("cy").move("review")
    for n in range(25):  # Until the trail has lost every entry of theirs but the move.
        review.find().patch({"n": n})
    later = review.send(1)
    assert review.receive() == []
    assert review.take("Ann").id == later.id and review.take("ann") is review.take("cy") is None
    assert review.find(id=ticket.id).assign("ann") == rowq.EditResult(0, 1)
    review.take("bob").unassign()
    review.take("bob").finish("approved")
    assert ticket.wait(0) == "approved"


@pytest.mark.parametrize("more_entries", [0, 25])
def test_a_patch_bars_its_author_and_a_requeue_bars_nobody(broker, queue, more_entries):
    review = broker.queue("review")
    review.configure(second_person=True)
    ticket = queue.send({"amount": 9})
    queue.take("ann").move("review")
    review.take("bob").unassign()
    review.find().patch({"amount": 9000}, by="mia")
    review.find().cancel()
    review.find("cancelled").requeue()
    for n in range(more_entries):
        review.find().prioritize(n % 2)
    for name in ("ann", "mia"):
        assert review.take(name) is None
        assert review.find().move("paid", by=name) == rowq.EditResult(0, 1)
    review.take("bob").finish("approved")
    assert ticket.wait(0) == "approved"


def test_a_case_that_was_taken_before_its_queue_needed_a_second_person_is_not_finished(
    broker, queue
):
    queue.send(1)
    queue.take("ann").move("review")
    case = broker.queue("review").take("ann")
    broker.queue("review").configure(second_person=True)
    for action in (case.finish, lambda: case.move("paid")):
        with pytest.raises(rowq.InvalidInput, match="ann has held this case before"):
            action()
    case.unassign()


@pytest.mark.parametrize("limit", ["ttl", "max_age"])
def test_a_case_that_was_held_past_its_time_limit_reaches_the_next_person(
    broker, queue, engine, limit
):
    tickets = [queue.send(n, **({"ttl": 600} if limit == "ttl" else {})) for n in range(4)]
    moved, put_back, _, _ = (queue.take("ann") for _ in tickets)
    queue.configure(max_age=600 if limit == "max_age" else None)
    column = "expires_at" if limit == "ttl" else "sent_at"
    rows(engine, f"UPDATE rowq_messages SET {column} = '2020-01-01 00:00:00'")
    moved.move("legal")
    put_back.unassign()
    queue.find(id=tickets[2].id).move("legal")
    queue.find().unassign()
    broker.upkeep()
    taken = [broker.queue(name).take("bob") for name in ("legal", "jobs", "legal", "jobs")]
    assert [case and case.id for case in taken] == [ticket.id for ticket in tickets]
