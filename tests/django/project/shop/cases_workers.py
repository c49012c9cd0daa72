"""Real workers on threads, beside real commits."""

import io
import json
import logging
from importlib import import_module
from unittest import mock, skipIf

from django.conf import settings
from django.core.management import CommandError, call_command
from django.db import Error, close_old_connections, connection, transaction
from django.test import TransactionTestCase

import rowq
from rowq.django import broker, project
from shop import elsewhere, tasks
from shop.cases_transactions import inbox
from shop.models import notes
from tests.support.waiting import wait_until

on_a_server = skipIf(connection.vendor == "sqlite", "SQLite has one writer, and no sessions.")


def work(concurrency=4):
    rowq.Worker(broker, ["jobs"], concurrency).run(until_empty=True)


class Workers(TransactionTestCase):
    def setUp(self):
        tasks.seen.clear()
        tasks.may_go_on.clear()

    def test_exactly_once_commits_orm_writes_with_the_ack_and_keeps_jobs_apart(self):
        for n in range(6):
            tasks.write_once.send(f"sync {n}", failures=n % 3)
            tasks.write_once_async.send(f"async {n}", failures=n % 3)
        work()
        kept = [f"{kind} {n}" for kind in ("async", "sync") for n in (0, 1, 3, 4)]
        assert notes() == sorted(inbox()) == kept
        assert sorted(tasks.seen) == kept[4:]
        assert tasks.jobs.find("all").count_by("state") == {"done": 8, "dead": 4}

    def test_an_ack_in_a_rolled_back_block_is_retried_and_a_bad_callback_is_not(self):
        tickets = [tasks.ack_in_atomic.send("a"), tasks.write_with_bad_callback.send("b")]
        with self.assertLogs("rowq.worker", logging.ERROR) as logs:
            work()
        assert [(one.get().state, one.get().attempts) for one in tickets] == [
            ("done", 2),
            ("done", 1),
        ]
        assert notes() == ["a", "b"]
        assert "on_commit callback failed" in logs.output[0]

    @on_a_server
    def test_jobs_share_a_connection_and_nothing_that_is_on_it(self):
        kinds = (tasks.leave_traces, tasks.leave_traces_async, tasks.leave_traces_awaitably)
        for age in (0, None):
            tickets = [task.send() for task in kinds * 2]
            with mock.patch.dict(connection.settings_dict, CONN_MAX_AGE=age):
                work(concurrency=1)
            found = [ticket.wait(0) for ticket in tickets]
            assert found == [[found[0][0], None, found[0][2], None]] * 6

    @skipIf(connection.vendor != "sqlite", "A server can reset a session.")
    def test_jobs_share_a_connection_to_sqlite_until_one_changes_it(self):
        changes = (
            "PRAGMA foreign_keys = 0",
            "CREATE TEMP TABLE t (n)",
            "ATTACH ':memory:' AS more",
        )
        tickets = [tasks.run_on_sqlite.send(sql) for one in changes for sql in ("SELECT 1", one)]
        with mock.patch.dict(connection.settings_dict, CONN_MAX_AGE=0):
            work(concurrency=1)
        assert [ticket.wait(0) for ticket in tickets] == [1, 2] * 3

    @on_a_server
    def test_a_jobs_child_process_takes_no_kept_connection(self):
        tickets = [
            one.send() for one in (tasks.leave_traces, tasks.ask_in_a_fork, tasks.leave_traces)
        ]
        work(concurrency=1)
        before, childs, after = (ticket.wait(0) for ticket in tickets)
        assert childs and childs != before[0] == after[0]

    @on_a_server
    def test_a_kept_connection_that_the_server_has_closed_costs_no_job(self):
        with rowq.Worker(broker, ["jobs"], 1), connection.cursor() as cursor:
            session = tasks.leave_traces.send().wait(60)[0]
            if connection.vendor == "postgresql":
                cursor.execute("SELECT pg_terminate_backend(%s, 60000)", [session])
            else:
                cursor.execute("KILL %s", [session])
            assert tasks.leave_traces.send().wait(60)[0] != session

    def test_a_pause_outlasts_the_rollback_of_its_job(self):
        for task in (tasks.back_off, tasks.back_off_once, tasks.back_off_once_async):
            task.using(tenant=task.__name__).send()
        with rowq.Worker(broker, ["jobs"]):
            wait_until(lambda: len(tasks.seen) >= 3 and tasks.jobs.stats().running == 0)
        assert len(tasks.seen) == 3
        assert [one.paused for one in tasks.jobs.tenants()] == [True] * 3

    def test_a_workers_start_leaves_a_setting_that_was_changed_since(self):
        project.apply_declared_setup()
        tasks.jobs.configure(max_attempts=9)
        work()
        assert tasks.jobs.settings().max_attempts == 9

    def test_waiting_for_a_job_that_has_not_committed_is_refused(self):
        with transaction.atomic():
            ticket = tasks.write.send("a")
            with self.assertRaisesMessage(rowq.InvalidInput, "until the transaction commits"):
                ticket.wait()

    @on_a_server
    def test_progress_shows_at_once_and_a_lost_lease_rolls_the_orm_back(self):
        ticket = tasks.write_and_wait.send("a")
        with rowq.Worker(broker, ["jobs"]):
            wait_until(lambda: ticket.get().progress)
            schema = "jobs." if "SCHEMA_NAME" in settings.ROWQ else ""
            with connection.cursor() as cursor:
                cursor.execute(f"UPDATE {schema}rowq_messages SET lease_token = 1")
            tasks.may_go_on.set()
        assert (notes(), ticket.get().state) == ([], "running")

    @on_a_server
    def test_a_cut_connection_costs_only_the_job_that_was_using_it(self):
        cuts = [tasks.cut.send(), tasks.cut_async.send(), tasks.return_awaitable.send("")]
        later = [tasks.write.send("a"), tasks.write_async.send("b"), tasks.write_and_cut.send("c")]
        later.append(tasks.return_awaitable.send("d"))
        work(concurrency=1)
        assert [one.get().state for one in cuts] == ["dead"] * 3
        assert [one.get().attempts for one in later] == [1, 1, 2, 1]
        assert notes() == ["a", "b", "c", "d"]

    @on_a_server
    def test_a_call_on_a_cut_connection_meets_an_outage_until_django_replaces_it(self):
        with self.assertRaises(Error):
            tasks.cut()
        for call in (tasks.jobs.stats, tasks.cut.send):
            with self.assertRaises(rowq.DatabaseUnavailable):
                call()
        close_old_connections()
        assert tasks.jobs.stats().live == 0

    def test_a_django_task_that_returns_after_its_timeout_is_signalled_as_a_failure(self):
        heard, finished = [], import_module(f"{elsewhere.PACKAGE}.signals").task_finished

        def hear(task_result, **_):
            heard.append(task_result.status)

        finished.connect(hear)
        self.addCleanup(finished.disconnect, hear)
        result = elsewhere.return_late.enqueue()
        rowq.Worker(broker, ["default"]).run(until_empty=True)
        result.refresh()
        assert heard == [result.status] == ["FAILED"]

    def test_call_command_reaches_the_test_database(self):
        ticket, printed = tasks.write.send("a"), io.StringIO()
        call_command("rowq", "list", "jobs", "--json", stdout=printed)
        assert json.loads(printed.getvalue())["id"] == ticket.id
        with self.assertRaisesMessage(CommandError, "status 2"):
            call_command("rowq", "nonsense")
