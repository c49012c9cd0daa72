import asyncio
import contextlib
import functools
import multiprocessing
import threading

from asgiref.sync import sync_to_async
from django.db import IntegrityError, connection, transaction
from django.utils.translation import gettext_lazy

import rowq
from rowq.django import broker
from shop.models import Note

jobs = broker.queue("jobs")
jobs.configure(max_attempts=2)
broker.topic("news").subscribe("inbox")

ONCE = {"guarantee": "exactly_once", "backoff": rowq.fixed(0)}
may_go_on = threading.Event()
seen = []


@jobs.task
def write(text):
    return Note.objects.create(text=text).text


@jobs.task(max_attempts=1)
async def write_async(text):
    return (await Note.objects.acreate(text=text)).text


@jobs.task(**ONCE)
def write_once(text, failures=0):
    Note.objects.create(text=text)
    broker.queue("inbox").send(text)
    transaction.on_commit(lambda: seen.append(text))
    if rowq.current_delivery().attempts <= failures:
        raise RuntimeError("not yet")


@jobs.task(**ONCE)
async def write_once_async(text, failures=0):
    await Note.objects.acreate(text=text)
    await broker.queue("inbox").aio.send(text, conn=rowq.current_delivery().conn)
    await asyncio.sleep(0)
    if rowq.current_delivery().attempts <= failures:
        raise RuntimeError("not yet")


def _book(conn, text, failures):
    Note.objects.create(text=text)
    broker.queue("inbox").send(text)
    if rowq.current_delivery().attempts <= failures:
        raise RuntimeError("not yet")


async def _book_async(conn, text, failures):
    await Note.objects.acreate(text=text)
    await broker.queue("inbox").aio.send(text)
    if rowq.current_delivery().attempts <= failures:
        raise RuntimeError("not yet")


@jobs.workflow(backoff=rowq.fixed(0))
def book(steps, text):
    """The first step succeeds at its second attempt, and the second never."""
    steps.transaction("kept", _book, f"{text} kept", 1)
    with contextlib.suppress(rowq.StepFailed):
        steps.transaction("lost", _book, f"{text} lost", 2)
    return steps.call("child", write.draft(f"{text} child"))


@jobs.workflow
def book_in_atomic(steps, text):
    with transaction.atomic():
        steps.run(text, write, text)


def plainly_decorated(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


@jobs.workflow(backoff=rowq.fixed(0))
@plainly_decorated
async def book_async(steps, text, is_step_async):
    function = _book_async if is_step_async else _book
    await steps.transaction("kept", function, f"{text} kept", 1)
    with contextlib.suppress(rowq.StepFailed):
        await steps.transaction("lost", function, f"{text} lost", 2)
    return await steps.call("child", write.draft(f"{text} child"))


@jobs.task(**ONCE)
def write_twice(text):
    Note.objects.create(text=text)
    with contextlib.suppress(IntegrityError):
        Note.objects.create(text=text)


@jobs.task(**ONCE)
def write_with_bad_callback(text):
    Note.objects.create(text=text)
    transaction.on_commit(lambda: 1 / 0)


@jobs.task(**ONCE)
def write_and_wait(text):
    Note.objects.create(text=text)
    rowq.current_delivery().progress(0.5)
    assert may_go_on.wait(60)


@jobs.task(backoff=rowq.fixed(0))
def ack_in_atomic(text):
    delivery = rowq.current_delivery()
    with transaction.atomic():
        Note.objects.create(text=text)
        delivery.ack()
        transaction.set_rollback(delivery.attempts == 1)


def _cut():
    """End this thread's session from the server's side, as a restart or a failover would."""
    is_postgresql = connection.vendor == "postgresql"
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT pg_terminate_backend(pg_backend_pid())"
            if is_postgresql
            else "KILL CONNECTION_ID()"
        )
        cursor.execute("SELECT 1")


@jobs.task(max_attempts=1)
def cut():
    _cut()


@jobs.task(max_attempts=1)
async def cut_async():
    await sync_to_async(_cut)()


@jobs.task(max_attempts=1)
def return_awaitable(text):
    """As an async function under a plain decorator does."""
    return sync_to_async(write)(text) if text else sync_to_async(_cut)()


@jobs.task(**ONCE)
def write_and_cut(text):
    Note.objects.create(text=text)
    if rowq.current_delivery().attempts == 1:
        _cut()


@jobs.task(max_attempts=1)
def write_around_a_duplicate(text, is_caught):
    Note.objects.create(text=text)
    with contextlib.suppress(*[IntegrityError] * is_caught):
        Note.objects.create(text=text)
    broker.queue("inbox").send(text)
    Note.objects.create(text=f"{text} after")


def _back_off(is_atomic):
    delivery = rowq.current_delivery()
    seen.append(delivery.tenant)
    with transaction.atomic() if is_atomic else contextlib.nullcontext():
        jobs.tenant(delivery.tenant).pause(120)
        if is_atomic:
            transaction.set_rollback(True)
    delivery.release()


@jobs.task(**ONCE)
def back_off_once():
    _back_off(False)


@jobs.task(**ONCE)
async def back_off_once_async():
    await sync_to_async(_back_off)(False)


@jobs.task
def back_off():
    _back_off(True)


@jobs.task
def translate(word: str, more):
    return [word, more, gettext_lazy("Yes")]


@jobs.task(max_attempts=1)
def leave_traces():
    """Returns its session's id, and the traces that it found there."""
    is_postgresql = connection.vendor == "postgresql"
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT pg_backend_pid(), current_setting('app.mark', true), to_char(now(), 'TZ')"
            if is_postgresql
            else "SELECT CONNECTION_ID(), @mark, @@collation_connection"
        )
        found = [*cursor.fetchone(), getattr(connection, "mark", None)]
        cursor.execute("SET app.mark = 'x'" if is_postgresql else "SET @mark = 'x'")
        cursor.execute("SET TIME ZONE 'Asia/Tokyo'" if is_postgresql else "SET NAMES latin1")
        cursor.execute("CREATE TEMPORARY TABLE traces (n integer)")  # It would fail a second time.
    connection.mark = "x"
    return [one or None for one in found]


@jobs.task(max_attempts=1)
async def leave_traces_async():
    return await sync_to_async(leave_traces)()


@jobs.task(max_attempts=1)
def leave_traces_awaitably():
    return sync_to_async(leave_traces)()


@jobs.task(max_attempts=1)
def run_on_sqlite(sql):
    """Returns how many jobs have had this connection."""
    with connection.cursor() as cursor:
        cursor.execute(sql)
    seen.append(connection.connection)
    return seen.count(connection.connection)


@jobs.task(max_attempts=1)
def ask_in_a_fork():
    """Returns the id of the session that a child process gets."""
    ours, theirs = multiprocessing.Pipe()
    context = multiprocessing.get_context("fork")
    child = context.Process(target=lambda: theirs.send(leave_traces()[0]))
    child.start()
    child.join()
    return ours.poll() and ours.recv()
