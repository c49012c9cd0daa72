"""Jobs that will not stop, cannot start or crash together, in a Worker in the test's process."""

import asyncio
import threading

import pytest

import rowq
from rowq.model.row import Row
from rowq.worker.job import Attempt, Job
from rowq.worker.supervision import JobCounter, Supervision
from rowq.worker.worker import runtime_of
from tests.support.staging import payloads, rows
from tests.support.waiting import wait_until

on_sqlite = pytest.mark.databases("sqlite")


@on_sqlite
def test_a_group_waits_for_a_timed_out_thread_while_other_work_takes_its_slot(
    broker, queue, gate, caplog
):
    events = []

    @queue.handler("stuck", timeout=0.05, max_attempts=1)
    def ignore_timeout(delivery):
        gate.wait()
        events.append("stuck returns")

    queue.handler(lambda delivery: events.append(delivery.payload))
    stuck, following = queue.send(1, kind="stuck", group="a"), queue.send("next", group="a")
    with rowq.Worker(broker, concurrency=1):
        wait_until(lambda: "ignores its timeout" in caplog.text)
        queue.send("other").wait(60)
        assert (stuck.get().state, following.get().state) == ("running", "blocked")
        gate.set()
        following.wait(60)
    assert events == ["other", "stuck returns", "next"]
    assert stuck.get().last_error.startswith("TimeoutError")


@on_sqlite
def test_a_job_whose_thread_cannot_start_runs_once_one_can(broker, queue, monkeypatch, caplog):
    start = threading.Thread.start

    def start_no_job(thread):
        if thread.name in ("rowq-job", "rowq-listen"):
            raise RuntimeError("can't start new thread")
        start(thread)

    queue.handler(lambda delivery: delivery.attempts)
    ticket = queue.send(1)
    monkeypatch.setattr(threading.Thread, "start", start_no_job)
    with rowq.Worker(broker):
        wait_until(lambda: "No thread could be started" in caplog.text)
        monkeypatch.setattr(threading.Thread, "start", start)
        assert (ticket.wait(60), ticket.get().crashes) == (1, 0)


@on_sqlite
@pytest.mark.parametrize("has_middleware", [False, True])
def test_a_handler_that_raises_generator_exit_has_failed(broker, queue, drain, has_middleware):
    def leave():
        raise GeneratorExit

    async def leave_async():
        raise GeneratorExit

    if has_middleware:
        broker.middleware(lambda delivery: threading.Semaphore())
    tickets = [queue.task(max_attempts=1)(one).send() for one in (leave, leave_async)]
    drain()
    assert all("GeneratorExit" in ticket.get().last_error for ticket in tickets)
    assert queue.stats().dead == 2


@pytest.mark.parametrize("where", [None, {"size": "small"}], ids=["in the job", "in the claim"])
def test_a_payload_that_exhausts_memory_ends_and_blocks_no_other(queue, drain, monkeypatch, where):
    decode = Row.decode

    def decode_small(row):
        if "huge" in (row.payload or ""):
            raise MemoryError
        return decode(row)

    queue.configure(max_attempts=1)
    queue.handler(lambda delivery: None)
    if where:
        queue.handler(where=where)(lambda delivery: None)
    huge, small = queue.send({"size": "huge"}), queue.send({"size": "small"})
    with monkeypatch.context() as patch:
        patch.setattr(Row, "decode", decode_small)
        drain()
    assert (huge.get().state, small.get().state) == ("dead", "done")
    assert "out of memory" in huge.get().last_error


def test_many_suspects_run_together_and_beside_other_work(broker, queue, engine, gate):
    started = []
    queue.handler("suspect")(lambda delivery: started.append(delivery.payload) or gate.wait())
    queue.handler(lambda delivery: None)
    queue.send_many(rowq.Draft(n, kind="suspect") for n in range(8))
    rows(engine, "UPDATE rowq_messages SET crashes = 2")
    other = queue.send("other")
    with rowq.Worker(broker, concurrency=8):
        other.wait(60)
        wait_until(lambda: len(started) == 4)
        assert payloads(queue.find("running")) == [0, 1, 2, 3]
        assert len(rows(engine, "SELECT id FROM rowq_messages WHERE holder = 'trial'")) == 4
        gate.set()
        wait_until(lambda: not queue.stats().live)
    assert queue.find("all").count_by("state") == {"done": 9}


def test_a_crash_in_a_shared_trial_ends_no_suspect(queue, engine):
    shared, alone = queue.send("shared"), queue.send("alone")
    queue.receive(2)
    rows(engine, "UPDATE rowq_messages SET crashes = 2, due_at = sent_at, holder = 'worker'")
    rows(engine, f"UPDATE rowq_messages SET holder = 'trial' WHERE id = {shared.id}")
    assert [(one.id, one.crashes) for one in queue.receive(2)] == [(shared.id, 3)]
    assert alone.get().state == "dead"


@on_sqlite
def test_lifespans_nest_around_the_jobs_and_share_their_event_loop(broker, queue, drain):
    events, loops = [], set()

    @broker.lifespan
    def outer():
        events.append("outer begins")
        yield
        events.append("outer ends")

    @broker.lifespan
    async def inner():
        loops.add(asyncio.get_running_loop())
        events.append("inner begins")
        yield
        events.append("inner ends")

    @queue.handler
    async def handle(delivery):
        loops.add(asyncio.get_running_loop())
        events.append("job")

    queue.send(1)
    drain()
    assert events == ["outer begins", "inner begins", "job", "inner ends", "outer ends"]
    assert len(loops) == 1


@on_sqlite
def test_a_lifespan_that_fails_stops_the_start_and_ends_those_before_it(broker, queue):
    ended = []

    @broker.lifespan
    def outer():
        yield
        ended.append("outer")

    @broker.lifespan
    async def inner():
        raise ConnectionError("no cache")
        yield

    queue.handler(print)
    ticket = queue.send(1)
    with pytest.raises(ConnectionError, match="no cache"):
        rowq.Worker(broker).start()
    assert (ended, ticket.get().attempts, broker.workers()) == (["outer"], 0, [])


@on_sqlite
def test_a_worker_stops_though_a_handler_blocks_its_lifespans_loop(
    broker, queue, gate, caplog, monkeypatch
):
    monkeypatch.setattr("rowq.worker.calling._BLOCKED_SECONDS", 0.05)
    is_blocking = threading.Event()

    @broker.lifespan
    async def around():
        yield

    @queue.handler
    async def block(delivery):
        is_blocking.set()
        gate.wait()

    queue.send(1)
    worker = rowq.Worker(broker, grace=0).start()
    assert is_blocking.wait(60)
    worker.stop(wait=False)
    wait_until(lambda: "blocks the event loop" in caplog.text)
    gate.set()
    worker.stop()


@pytest.mark.databases("sqlite")
def test_a_batchs_timeout_is_not_laid_on_the_parts_that_run_after_it(queue, drain, monkeypatch):
    def told_slowly(attempt, reason):
        interrupt(attempt, reason)
        if attempt.id == tickets[0].id:
            part_runs.wait(0.2)  # The watchdog loses its core between two messages.
        else:
            all_told.set()

    @queue.handler(batch=2, timeout=0.5, max_attempts=1)
    def handle(batch):
        if len(batch) == 2:
            batch[0].sleep(60)
        part_runs.set()
        all_told.wait(60)

    interrupt, part_runs, all_told = Attempt.interrupt, threading.Event(), threading.Event()
    monkeypatch.setattr(Attempt, "interrupt", told_slowly)
    tickets = [queue.send(n) for n in range(2)]
    drain()
    assert [ticket.get().state for ticket in tickets] == ["done", "done"]


@on_sqlite
def test_a_batch_that_fails_at_its_deadline_leaves_its_parts_their_own_time(
    queue, drain, monkeypatch
):
    def told_late(job, reason):
        is_overdue.set()
        part_runs.wait(0.2)  # The watchdog loses its core once it has seen the deadline.
        interrupt(job, reason)
        all_told.set()

    @queue.handler(batch=2, timeout=0.5, max_attempts=1)
    def handle(batch):
        if len(batch) == 2:
            is_overdue.wait(60)
            raise ValueError
        part_runs.set()
        all_told.wait(60)

    interrupt = Job.interrupt
    is_overdue, part_runs, all_told = (threading.Event() for _ in range(3))
    monkeypatch.setattr(Job, "interrupt", told_late)
    tickets = [queue.send(n) for n in range(2)]
    drain()
    assert [ticket.get().state for ticket in tickets] == ["done", "done"]


@on_sqlite
def test_a_job_that_could_not_be_run_is_not_counted_as_an_ack(broker, queue, monkeypatch):
    def fail_once(row):
        monkeypatch.undo()
        raise RuntimeError

    queue.handler(lambda delivery: delivery.crashes)
    ticket = queue.send(1)
    monkeypatch.setattr(Row, "decode", fail_once)
    worker, counter = rowq.Worker(broker, lease=0.5), JobCounter()
    runtime_of(worker).supervision = Supervision(None, None, lambda: None, counter)
    worker.run(until_empty=True)
    assert ticket.wait(0) >= 1
    assert [tally.outcomes["ack"] for tally in counter.take().values()] == [1]
