"""Random sequences of every operation agree with a plain in-memory model.

For a longer search: MODEL_SEEDS=0:500 pytest tests/queue/test_model.py --timeout=0
"""

import os

import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

import rowq
from tests.queue.model.machine import Machine
from tests.queue.model.subject import Subject
from tests.queue.model.walk import StateMachine, walk
from tests.queue.model.workflows import Follower, WorkflowMachine
from tests.support.databases import autocommit

# Each database walks its own way, which searches four times as far in the same time.
SEEDS = {"sqlite": "0:12", "postgresql": "100:108", "mysql": "200:206", "mariadb": "300:306"}
WORKFLOW_SEEDS = {
    "sqlite": "0:5",
    "postgresql": "100:102",
    "mysql": "200:202",
    "mariadb": "300:302",
}
STEPS, WORKFLOW_STEPS = 60, 40
NOT_ABOUT_MESSAGES = {
    *("Broker.migrate", "Broker.migration_sql", "AttachedTable.migration_sql"),
    *("Broker.schedules", "Broker.save_schedule", "Broker.get_schedule"),
    *("Schedule.pause", "Schedule.resume", "Schedule.run_now", "Schedule.delete"),
    *("Broker.workers", "Queue.index", "Queue.drop_index"),
    *("Broker.limits", "Limit.configure", "Limit.settings"),
    "BrokerTenant.erase",  # The walks of tests/tenants/test_isolation.py call it.
    *("Ticket.signal", "Ticket.steps"),  # The walks with workflows call these.
}


def operations():
    """Every public method that reaches the database, which is to say that has a twin in `.aio`."""
    classes = [one for name in rowq.__all__ if hasattr(one := getattr(rowq, name), "aio")]
    methods = [getattr(one, name) for one in classes for name in dir(one) if name[0] != "_"]
    return {method.__qualname__ for method in methods if hasattr(method, "__wrapped__")}


@pytest.fixture
def subject(url, broker, engine):
    with autocommit(url) as conn:
        yield Subject(broker, engine, conn)


@pytest.mark.slow
def test_random_operations_agree_with_the_model(subject, database):
    first, stop = map(int, os.environ.get("MODEL_SEEDS", SEEDS[database]).split(":"))
    for seed in range(first, stop + 30):  # Past the stop only until each operation has had a turn.
        if seed < stop or operations() - subject.called > NOT_ABOUT_MESSAGES:
            walk(Machine(subject), seed, STEPS)
    assert operations() - subject.called == NOT_ABOUT_MESSAGES


@pytest.mark.slow
def test_workflows_among_random_operations_agree_with_the_model(subject, database):
    first, stop = map(int, os.environ.get("MODEL_SEEDS", WORKFLOW_SEEDS[database]).split(":"))
    follower = Follower(subject)
    for seed in range(first, stop):
        walk(WorkflowMachine(subject, follower), seed, WORKFLOW_STEPS)
    assert {"Ticket.signal", "Ticket.steps"} <= subject.called


@pytest.mark.slow
def test_a_state_machine_agrees_with_the_model(subject):
    quick = settings(max_examples=8, stateful_step_count=30)
    run_state_machine_as_test(lambda: StateMachine(Machine(subject)), settings=quick)
    assert len(operations() & subject.called) > 20
