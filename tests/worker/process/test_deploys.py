"""Two versions of an application on one database."""

import pytest

import rowq
import rowq.testing
from rowq.client.doctor import examine
from tests.support.waiting import wait_until

on_sqlite = pytest.mark.databases("sqlite")
SOON = {"backoff": rowq.fixed(0.05), "max_attempts": 10_000}


def old_version(broker):
    @broker.queue("jobs").task(**SOON)
    def mail(to: int):
        return ["mail", to, "en"]

    @broker.queue("jobs").task(**SOON)
    def send_invoice(number: int):
        return ["invoice", number]

    return mail, send_invoice


def new_version(broker):
    @broker.queue("jobs").task(**SOON)
    def mail(to: int, language: str = "en"):
        return ["mail", to, language]

    @broker.queue("jobs").task(aliases=["send_invoice"], **SOON)
    def deliver_invoice(number: int):
        return ["invoice", number]

    return mail, deliver_invoice


def test_a_rolling_deploy_with_a_new_argument_and_a_renamed_task_loses_no_job(url, queue):
    with rowq.connect(url) as old, rowq.connect(url) as new:
        (old_mail, old_invoice), (new_mail, new_invoice) = old_version(old), new_version(new)
        sent = []

        def send_from_both():
            n = len(sent)
            sent.append((old_mail.send(n), ["mail", n, "en"]))
            sent.append((old_invoice.send(n), ["invoice", n]))
            sent.append((new_invoice.send(n), ["invoice", n]))
            sent.append((new_mail.send(n, language="fr"), ["mail", n, "fr"]))

        new_worker = rowq.Worker(new)
        try:
            with rowq.Worker(old):
                send_from_both()
                wait_until(lambda: "no argument 'language'" in (sent[-1][0].get().last_error or ""))
                new_worker.start()
                send_from_both()
            send_from_both()
            assert [ticket.wait(60) for ticket, _ in sent] == [result for _, result in sent]
        finally:
            new_worker.stop()
    assert queue.find("all").count_by("state") == {"done": 12}


@on_sqlite
@pytest.mark.parametrize("payload", [{}, {"to": 1, "new": 2}], ids=["missing", "unknown"])
@pytest.mark.parametrize("guarantee", ["at_least_once", "at_most_once"])
def test_other_arguments_are_retried_until_the_attempts_run_out(broker, queue, payload, guarantee):
    options = {"guarantee": guarantee, "max_attempts": 3, "backoff": lambda message, error: None}
    queue.task(kind="mail", **options)(lambda to: None)
    ticket = queue.send(payload, kind="mail")
    rowq.testing.drain(broker)
    assert ticket.get().state == "retrying"
    rowq.testing.drain(broker, skip_ahead=True)
    assert (ticket.get().state, ticket.get().attempts) == ("dead", 3)


@on_sqlite
def test_a_clash_of_names_or_aliases_names_both_modules(queue):
    def notify(): ...

    queue.task(notify)
    notify.__module__ = "billing.tasks"
    for options in ({}, {"kind": "alert", "aliases": ["notify"]}):
        with pytest.raises(rowq.InvalidInput, match=r"test_deploys\..*'notify'.*billing\.tasks\."):
            queue.task(**options)(notify)
    with pytest.raises(rowq.InvalidInput, match="list of former kinds"):
        queue.task(kind="alert", aliases="warn")(notify)
    queue.task(kind="alert")(notify)


def test_due_messages_that_no_live_worker_takes_are_warned_of(url, broker, queue, caplog):
    queue.handler("mine", where={"n": 1})(print)
    queue.send({"n": 2}, kind="mine", priority=3)
    queue.send({}, kind="renamed")
    queue.send({}, kind="later", delay=3600)
    with rowq.connect(url) as other:
        other.queue("jobs").handler("theirs")(print)
        queue.pause()
        queue.send({}, kind="theirs")
        with rowq.Worker(other):
            wait_until(lambda: caplog.text.count("No live worker") >= 2)
            findings = [finding.text for finding in examine(broker, 60)]
            assert any("due messages of kind 'mine', 'renamed'." in text for text in findings)
            with rowq.Worker(broker):
                wait_until(lambda: caplog.text.count("No live worker") >= 4)
    warned = [record.args[0] for record in caplog.records if "No live worker" in record.msg]
    assert sorted(warned) == ["mine", "mine", "renamed", "renamed"]  # Once by each worker.


@on_sqlite
def test_what_is_declared_after_the_worker_started_runs(broker, queue):
    queue.handler("first")(lambda delivery: "first")
    wrapped = []
    with rowq.Worker(broker):
        assert queue.send(1, kind="first").wait(60) == "first"

        @broker.middleware
        def note(delivery):
            wrapped.append(delivery.queue)
            yield

        queue.handler("slow", timeout=0.1, max_attempts=1)(lambda delivery: delivery.sleep(600))
        broker.queue("late").handler(lambda delivery: None)
        broker.schedule("late", "* * * * * *", {}, queue="late")
        assert queue.send(1, kind="slow").watch(timeout=60).last_error.startswith("TimeoutError")
        wait_until(lambda: "late" in wrapped)
