import os
import pty

import pytest

from tests.support.databases import autocommit
from tests.support.waiting import wait_until

on_sqlite = pytest.mark.databases("sqlite")


def listed(cli, *filters, queue="jobs"):
    return [message["payload"] for message in cli.json("list", queue, *filters)]


def kill(queue, *errors):
    queue.send_many({"error": error} for error in errors)
    for delivery in queue.receive(len(errors)):
        delivery.fail(delivery.payload["error"])


def test_typed_value_matches_the_number_and_the_string(cli, queue):
    queue.send_many([{"id": 3345}, {"id": "3345"}, {"id": 20}, {"a.b": {"c d": True}}])
    assert listed(cli, "--where", "id=3345") == [{"id": 3345}, {"id": "3345"}]
    assert listed(cli, "--where", 'id="3345"') == [{"id": "3345"}]
    assert listed(cli, "--where", "id>100") == [{"id": 3345}]
    assert listed(cli, "--where", "id!=3345", "--where", "id!=20") == [{"a.b": {"c d": True}}]
    assert listed(cli, "--where", '"a.b".c d=true and id missing') == [{"a.b": {"c d": True}}]


def test_each_filter_narrows_the_list(cli, queue):
    kill(queue, "timeout", "refused")
    first = queue.send("a", kind="k")
    second = queue.send("b", key="x", group="g")
    queue.send("c", delay=60)
    queue.take("ann", kind="k")
    assert listed(cli) == listed(cli, "--since", "1h ago", "--until", "in 1h") == ["a", "b", "c"]
    assert listed(cli, "--since", "in 1h") == listed(cli, "--until", "yesterday") == []
    assert listed(cli, "--kind", "k") == listed(cli, "--assignee", "ann") == ["a"]
    assert listed(cli, "--key", "x") == listed(cli, "--group", "g") == ["b"]
    assert listed(cli, "--id", first.id, "--id", second.id) == ["a", "b"]
    assert listed(cli, "--state", "ready,Scheduled") == ["b", "c"]
    assert listed(cli, "--state", "all", "--error", "time") == [{"error": "timeout"}]
    assert len(listed(cli, "--state", "finished", "--min-attempts", 1)) == 2


@on_sqlite
def test_table_says_when_it_is_cut_short_and_json_is_whole(cli, queue):
    queue.send_many(range(1100))
    table = cli("list", "jobs")
    assert len(table.stdout.splitlines()) == 101
    assert "There are more" in table.stderr
    assert listed(cli) == list(range(1100))
    assert listed(cli, "--limit", 1001) == list(range(1001))


def test_dead_messages_are_counted_by_error_and_requeued_gradually(cli, queue):
    kill(queue, "timeout", "refused", "timeout", "timeout")
    assert cli.json("count", "jobs", "--state", "dead", "--by", "error") == [
        {"error": "timeout", "count": 3},
        {"error": "refused", "count": 1},
    ]
    command = ("requeue", "jobs", "--error", "timeout", "--limit", 2, "--spread", "2h")
    assert cli.one(*command, "--dry-run") == {"matched": 2}
    assert cli("count", "jobs").stdout == "0\n"
    assert cli.one(*command) == {"changed": 2, "skipped": 0}
    stats = cli.one("stats", "jobs")
    assert (stats["ready"], stats["scheduled"], stats["dead"]) == (1, 1, 2)


def test_edits_change_what_matches_and_no_more(cli, broker, queue):
    target, other = queue.send({"n": 1}), queue.send({"n": 2})

    def edit(verb, *options):
        result = cli.one(verb, "jobs", "--where", "n=1", "--yes", *options)
        assert result == {"changed": 1, "skipped": 0}
        return target.get()

    patched = edit("patch", "--set", "a.b=007", "--set", "c=[7]", "--set", "d=7", "--set", "e=NaN")
    assert patched.payload == {"n": 1, "a": {"b": "007"}, "c": [7], "d": 7, "e": "NaN"}
    assert edit("reschedule", "--delay", "1h").state == "scheduled"
    assert edit("reschedule").state == "ready"
    assert edit("prioritize", "--to", "-3").priority == -3
    assert edit("hold").state == "held"
    assert edit("resume").state == "ready"
    assert edit("assign", "--to", "ann").assignee == "ann"
    assert edit("unassign").state == "ready"
    assert edit("cancel").state == "cancelled"
    assert edit("requeue", "--state", "cancelled").state == "ready"
    assert edit("move", "--to", "review").queue == "review"
    assert "--comment" in cli("delete", "review", "--yes", "--comment", "why", status=2).stderr
    assert cli("delete", "review", "--yes").stdout == "Deleted 1 message.\n"
    assert broker.get(target.id) is None
    assert (other.get().state, other.get().trail) == ("ready", [])


@on_sqlite
def test_running_messages_are_reported_as_skipped(cli, queue):
    queue.send_many([1, 2])
    queue.receive()
    assert cli("hold", "jobs").stdout.startswith("Held 1 message. Skipped 1: running")


@on_sqlite
@pytest.mark.parametrize("command", [["delete"], ["cancel"], ["patch", "--set", "n=2"]], ids=str)
def test_script_destroys_nothing_without_yes(cli, queue, command):
    queue.send_many([{"n": 1}] * 2)
    error = cli(command[0], "jobs", *command[1:], input="y\n", status=2).stderr
    assert "2 messages of jobs (state: live). Pass --yes" in error
    assert cli.one(command[0], "jobs", *command[1:], "--yes", "--dry-run") == {"matched": 2}
    assert listed(cli) == [{"n": 1}] * 2


@on_sqlite
@pytest.mark.parametrize("where", ["", "n", "n=1 or n=2", "n=>1"])
def test_unreadable_filter_deletes_nothing(cli, queue, where):
    queue.send({"n": 1})
    assert "cannot be read" in cli("delete", "jobs", "--where", where, "--yes", status=2).stderr
    assert queue.find().count() == 1


@on_sqlite
@pytest.mark.parametrize(("answer", "status", "left"), [(b"y\n", 0, [3]), (b"\n", 1, [1, 2, 3])])
def test_person_is_asked_and_only_what_was_counted_goes(cli, spawn, queue, answer, status, left):
    queue.send_many([1, 2])
    ours, theirs = pty.openpty()
    process = spawn("delete", "jobs", "--url", cli.url, stdin=theirs)
    wait_until(lambda: "Delete 2 messages of jobs" in process.log(), 60)
    queue.send(3)
    os.write(ours, answer)
    assert process.wait(60) == status
    assert listed(cli) == left
    os.close(ours), os.close(theirs)


def test_show_gives_the_trail_with_its_traceback(cli, queue):
    ticket = queue.send({"n": 1})
    try:
        raise KeyError("sku")
    except KeyError as error:
        queue.receive()[0].fail(error)
    shown = cli("show", ticket.id).stdout
    assert "attempt 1  failed: KeyError" in shown
    assert 'raise KeyError("sku")' in shown
    assert cli.one("show", ticket.id) == ticket.get().to_dict()
    assert "no message" in cli("show", ticket.id + 1, status=1).stderr
    assert "whole number" in cli("show", "abc", status=1).stderr


def test_people_take_defer_and_finish_only_their_own(cli, queue):
    first, second = queue.send({"n": 1}), queue.send({"n": 2})
    assert cli.one("take", "jobs", "--as", "ann", "--where", "n=2")["id"] == second.id
    assert cli.one("take", "jobs", "--as", "bo")["id"] == first.id
    assert cli.one("take", "jobs", "--as", "cy") is None
    assert "assigned to ann" in cli("finish", "jobs", second.id, "--as", "bo", status=1).stderr
    cli("finish", "jobs", second.id, "--as", "ann", "--result", '{"ok": true}')
    cli("defer", "jobs", first.id, "--as", "bo", "--until", "in 2d")
    assert second.wait(0) == {"ok": True}
    assert (first.get().state, first.get().assignee) == ("scheduled", None)


def test_count_and_list_span_all_queues_and_point_to_other_states(cli, broker, queue):
    kill(queue, "timeout")
    kill(broker.queue("mail"), "timeout", "refused")
    assert cli("count", "--state", "dead").stdout == "3\n"
    for by, first in (("queue", "mail"), ("error", "timeout")):
        assert cli.json("count", "--state", "dead", "--by", by)[0] == {by: first, "count": 2}
    table = cli("list", "--state", "dead", "--limit", 2).stdout
    assert [line.split()[1] for line in table.splitlines()] == ["QUEUE", "jobs", "mail"]
    assert "matches with --state dead" in cli("list", "--where", "error=refused").stderr


@on_sqlite
def test_an_edit_says_what_it_could_only_ask_for_and_who_made_it(cli, queue):
    running, _ = queue.send(1, group="g"), queue.send(2, group="g")
    queue.receive()
    assert "Still blocked by an earlier message" in cli("reschedule", "jobs").stdout
    said = cli("cancel", "jobs", "--yes", "--as", "mia").stdout
    assert said == "Cancelled 1 message. Asked 1 to stop.\n"
    assert "cancel requested by mia" in cli("show", running.id).stdout


@on_sqlite
def test_assigning_to_a_name_that_resembles_a_holders_is_questioned(cli, queue):
    queue.send_many(range(2))
    queue.take("bob")
    assert "and not to 'bob'" in cli("assign", "jobs", "--to", "Bob", status=2).stderr
    cli("assign", "jobs", "--to", "Bob", "--yes")
    assert len(queue.assignments("Bob")) == 2


@on_sqlite
def test_messages_that_fall_due_while_the_question_waits_are_still_changed(spawn, url, queue):
    queue.send("was ready")
    queue.send("counted", delay=600)
    keyboard, terminal = pty.openpty()
    process = spawn("cancel", "jobs", "--state", "scheduled", "--url", url, stdin=terminal)
    wait_until(lambda: "Cancel 1 message" in process.log(), 60)
    queue.find("scheduled").reschedule()
    os.write(keyboard, b"y\n")
    assert process.wait(60) == 0 and [one.payload for one in queue.find()] == ["was ready"]
    os.close(keyboard)
    os.close(terminal)


@on_sqlite
def test_a_key_that_looks_like_a_list_names_its_own_row(cli, url):
    with autocommit(url) as conn:
        conn.exec_driver_sql("CREATE TABLE tags (name TEXT PRIMARY KEY)")
        conn.exec_driver_sql("""INSERT INTO tags VALUES ('a'), ('["a"]')""")
    cli("attach", "tags")
    cli("enqueue", "tags")
    cli("delete", "table:tags", "--id", '["a"]', "--yes")
    assert listed(cli, queue="table:tags") == [{"name": "a"}]
