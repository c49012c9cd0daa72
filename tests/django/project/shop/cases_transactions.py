"""Sends and `drain` inside a TestCase's transaction."""

import contextlib
import io
from unittest import mock

from asgiref.sync import sync_to_async
from django.core.exceptions import SynchronousOnlyOperation
from django.core.handlers.base import BaseHandler
from django.core.management import call_command
from django.core.management.sql import emit_post_migrate_signal
from django.db import IntegrityError, connection, connections, transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase
from django.utils import translation
from django.utils.translation import gettext_lazy

import rowq
import rowq.testing
from rowq.client.broker import handle_of
from rowq.django import broker, project
from rowq.testing import drain
from shop import tasks
from shop.models import Note, notes
from shop.tasks import jobs


def inbox():
    return [message.payload for message in broker.queue("inbox").find()]


class InsideATest(TestCase):
    def setUp(self):
        assert jobs.find("all").count() == 0, "A job has leaked from another test."

    def test_a_send_rolls_back_with_its_atomic_block(self):
        with contextlib.suppress(ZeroDivisionError), transaction.atomic():
            tasks.write.send("lost")
            jobs.send_many([tasks.write.draft("lost too")])
            broker.topic("news").publish("lost")
            raise ZeroDivisionError
        with transaction.atomic():
            tasks.write.send("kept")
        assert drain(broker) == 1
        assert (notes(), inbox()) == (["kept"], [])

    def test_drain_and_tickets_see_uncommitted_jobs_and_keep_the_connection(self):
        Note.objects.create(text="mine")
        tickets = [tasks.write.send("sync 🐍"), tasks.write_async.using(delay=60).send("async")]
        assert tickets[0].get().state == "ready"
        assert drain(broker, conn=connection, skip_ahead=True, raise_errors=True) == 2
        assert [ticket.wait(0) for ticket in tickets] == ["sync 🐍", "async"]
        assert notes() == ["async", "mine", "sync 🐍"]

    def test_exactly_once_rolls_back_a_failed_attempts_writes_and_sends(self):
        for task in (tasks.write_once, tasks.write_once_async):
            task.send(f"{task.__name__} ok", failures=1)
            task.send("never", failures=2)
        assert drain(broker) == 8
        assert notes() == sorted(inbox()) == ["write_once ok", "write_once_async ok"]

    def test_exactly_once_fails_if_the_handler_swallowed_a_database_error(self):
        ticket = tasks.write_twice.send("a")
        drain(broker)
        assert "TransactionAborted" in ticket.get().last_error
        assert notes() == []

    def test_a_jobs_integrity_error_is_its_own_as_under_a_worker(self):
        tickets = [tasks.write_around_a_duplicate.send(*one) for one in (("a", False), ("b", True))]
        drain(broker)
        assert [one.get().state for one in tickets] == ["dead", "done"]
        assert "IntegrityError" in tickets[0].get().last_error
        assert (notes(), inbox()) == (["a", "b", "b after"], ["b"])

    def test_a_pause_outlasts_the_rollback_of_its_job(self):
        for task in (tasks.back_off, tasks.back_off_once, tasks.back_off_once_async):
            task.using(tenant=task.__name__).send()
        assert drain(broker, max_jobs=10) == 3
        assert [one.paused for one in jobs.tenants()] == [True] * 3

    def test_a_lazy_translation_travels_as_its_text(self):
        with translation.override("de"):
            ticket = tasks.translate.send(gettext_lazy("No"), {"more": gettext_lazy("No")})
        drain(broker, raise_errors=True)
        assert ticket.wait(0) == ["Nein", {"more": "Nein"}, "Yes"]

    def test_a_send_in_a_block_that_has_failed_is_refused(self):
        with transaction.atomic():
            Note.objects.create(text="a")
            with contextlib.suppress(IntegrityError):
                Note.objects.create(text="a")
            with self.assertRaisesMessage(rowq.TransactionAborted, "already failed"):
                tasks.write.send("b")

    async def test_async_code_joins_too_and_must_not_block(self):
        ticket = await tasks.write_async.aio.send("a")
        with self.assertRaisesMessage(SynchronousOnlyOperation, ".aio"):
            tasks.write.send("b")
        assert await sync_to_async(drain)(broker) == 1
        assert await ticket.aio.wait(0) == "a"

    def test_what_tasks_py_configures_is_in_the_test_database(self):
        assert jobs.settings().max_attempts == 2
        assert list(broker.topic("news").publish(1)) == ["inbox"]

    def test_keys_groups_searches_and_receives_work_on_djangos_connection(self):
        other = broker.queue("other")
        assert [other.send({"n": n}, key="k", group="g").is_new for n in (1, 2)] == [True, False]
        assert other.find(where={"n": 1}).patch({"n": 3}).changed == 1
        [delivery] = other.receive()
        delivery.renew(60)
        delivery.ack({"saw": delivery.payload})
        assert [one.result for one in other.find("done")] == [{"saw": {"n": 3}}]

    def test_a_worker_or_another_database_is_refused_with_the_remedy(self):
        with self.assertRaisesMessage(rowq.InvalidInput, "rowq.testing.drain"):
            rowq.Worker(broker).start()
        with self.assertRaisesMessage(rowq.InvalidInput, "test database already"):
            rowq.testing.scratch(broker).__enter__()
        assert tasks.write.send("a").get().state == "ready"

    def test_dumpdata_and_makemigrations_pass_rowq_by(self):
        printed = io.StringIO()
        call_command("dumpdata", "rowq", stdout=printed)
        call_command("makemigrations", check=True, dry_run=True, verbosity=0)
        assert printed.getvalue().strip() == "[]"


class WithDataForTheClass(TestCase):
    @classmethod
    def setUpTestData(cls):
        cls.ticket, cls.waiting = tasks.write.send("a"), jobs.find()
        cls.queue, cls.message = jobs, cls.ticket.get()

    def test_djangos_copies_of_a_ticket_a_search_and_a_queue_work(self):
        assert self.waiting.count() == self.queue.stats().live == 1
        drain(broker)
        assert (self.message.state, self.ticket.get().state, notes()) == ("ready", "done", ["a"])


class BesideAnotherDatabase(TestCase):
    databases = "__all__"

    def test_a_send_inside_its_block_is_refused_with_remedies_that_work(self):
        with (
            self.captureOnCommitCallbacks(using="other", execute=True),
            transaction.atomic("other"),
        ):
            for send in (tasks.write.send, broker.topic("news").publish, jobs.send_many):
                with self.assertRaisesMessage(rowq.InvalidInput, "on_commit(…, using='other')"):
                    send(["a"] if send == jobs.send_many else "a")
            transaction.on_commit(lambda: tasks.write.send("later"), using="other")
            jobs.send(tasks.write.draft("regardless"), conn=connection)
        drain(broker)
        assert (notes(), inbox()) == (["later", "regardless"], [])

    def test_a_request_may_send_if_its_transaction_on_rowqs_database_ends_last(self):
        view = BaseHandler().make_view_atomic
        for order, is_sent in ((["other", "default"], True), (["default", "other"], False)):
            entries = {one: {**connections.settings[one], "ATOMIC_REQUESTS": True} for one in order}
            with mock.patch.dict(connections.settings, entries, clear=True):
                with contextlib.suppress(rowq.InvalidInput):
                    view(tasks.write.send)("a")
                assert jobs.find().delete().changed == is_sent


class Declarations(TestCase):
    def test_only_what_the_code_has_changed_is_stored_again(self):
        jobs.configure(max_attempts=9)
        broker.topic("news").unsubscribe("inbox")
        declared = handle_of(broker).declared.settings["jobs"]
        with mock.patch.dict(declared, max_running=3):
            project.apply_declared_setup()
            assert (jobs.settings().max_attempts, jobs.settings().max_running) == (9, 3)
            assert broker.topic("news").subscriptions() == []
            declared["max_attempts"] = 4
            project.apply_declared_setup()
            assert jobs.settings().max_attempts == 4


class WithoutADatabase(SimpleTestCase):
    @classmethod
    def setUpClass(cls):
        connection.ensure_connection()  # As an earlier test leaves it.
        super().setUpClass()

    def test_a_send_is_refused_like_a_query(self):
        with self.assertRaisesMessage(AssertionError, "not allowed in SimpleTestCase"):
            tasks.write.send("a")


class Flushing(TransactionTestCase):
    def test_every_flush_removes_jobs_and_keeps_what_tasks_py_configured(self):
        for is_inhibited in (False, True):
            tasks.write.using(key="k").send("a")
            call_command("flush", interactive=False, inhibit_post_migrate=is_inhibited)
            assert jobs.find("all").count() == 0
            assert jobs.settings().max_attempts == 2

    def test_a_cancelled_flush_and_a_projects_own_post_migrate_signal_remove_nothing(self):
        tasks.write.send("a")
        emit_post_migrate_signal(0, False, "default")
        with mock.patch("builtins.input", return_value="no"):
            call_command("flush", inhibit_post_migrate=True, stdout=io.StringIO())
        assert jobs.find().count() == 1
