"""Lets a job die in each way under the real Sentry SDK, and prints the events as JSON."""

import asyncio
import json
import logging
import sys
import threading

import sentry_sdk
import sqlalchemy as sa
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport

import rowq

events = []


class Local(Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            events.append(event)


sentry_sdk.init(
    "http://key@localhost/1",
    transport=Local,
    integrations=[LoggingIntegration(event_level=logging.ERROR)],
    auto_enabling_integrations=False,
)
broker = rowq.connect(sys.argv[1])
queue, lettered = broker.queue("jobs"), broker.queue("lettered")
lettered.configure(dead_letter="failed")


def explode(*_):
    raise ValueError("original")


def raise_fail():
    raise rowq.Fail("no")


def ask_for_retry():
    raise rowq.Retry(0)


def fail_by_hand():
    try:
        explode()
    except ValueError as error:
        rowq.current_delivery().fail(error)


async def sleep_async():
    await asyncio.sleep(600)


def takes_number(number: int): ...


HANDLERS = {
    "last attempt": (explode, {"max_attempts": 3, "backoff": rowq.fixed(0)}),
    "backoff gives up": (explode, {"backoff": lambda message, error: None}),
    "at most once": (explode, {"guarantee": "at_most_once"}),
    "exactly once": (explode, {"guarantee": "exactly_once", "max_attempts": 1}),
    "Fail": (raise_fail, {}),
    "Retry": (ask_for_retry, {"max_attempts": 2}),
    "fail by hand": (fail_by_hand, {}),
    "timeout": (sleep_async, {"timeout": 0.1, "max_attempts": 1}),
    "stuck": (lambda: threading.Event().wait(), {"timeout": 0.1, "max_attempts": 1}),
    "bad argument": (takes_number, {}),
    "unknown argument": (takes_number, {"max_attempts": 1}),
    "expired": (lambda: None, {}),
    "crashed": (lambda: None, {}),
    "unreadable": (lambda: None, {}),
}
PAYLOADS = {"bad argument": {"number": "one"}, "unknown argument": {"number": 1, "new": 2}}
for kind, (function, options) in HANDLERS.items():
    queue.task(kind=kind, **options)(function)
    queue.send(PAYLOADS.get(kind, {}), kind=kind)
queue.handler("batch", batch=3, max_attempts=1)(
    lambda batch: [d.payload or explode() for d in batch]
)
queue.send_many(rowq.Draft(number, kind="batch") for number in range(3))
lettered.task(kind="dead letter", max_attempts=1)(explode).send()

PAST = "'2020-01-01 00:00:00'"
CHANGES = {
    "expired": f"expires_at = {PAST}",
    "crashed": f"holder = 'worker', lease_token = 1, crashes = 2, due_at = {PAST}",
    "unreadable": "headers = '[]'",
}
with sa.create_engine(sys.argv[1]).begin() as conn:
    for kind, change in CHANGES.items():
        conn.exec_driver_sql(f"UPDATE rowq_messages SET {change} WHERE kind = '{kind}'")

rowq.Worker(broker).run(until_empty=True)
sentry_sdk.flush()
print(json.dumps(events, default=str))
