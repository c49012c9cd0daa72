"""A message and job queue in the SQL database that you already have."""

import importlib
from typing import Any

from rowq.client.assignment import Assignment
from rowq.client.attached import AttachedTable
from rowq.client.broker import Broker, connect
from rowq.client.delivery import Delivery
from rowq.client.lease import Lease
from rowq.client.paging import Page
from rowq.client.queue import Queue
from rowq.client.selection import Selection
from rowq.client.task import Task
from rowq.client.ticket import Ticket
from rowq.client.topic import Topic
from rowq.model.backoff import exponential, fixed
from rowq.model.draft import Draft
from rowq.model.errors import (
    CommitInDoubt,
    DatabaseError,
    DatabaseUnavailable,
    Fail,
    Interrupted,
    InvalidInput,
    LeaseLost,
    MessageFailed,
    MissingExtra,
    NotFound,
    Retry,
    RowqError,
    SchemaError,
    TooLarge,
    TransactionAborted,
    WaitTimeout,
)
from rowq.model.limits import UNLIMITED
from rowq.model.message import Message, Progress
from rowq.model.payload import Verbatim
from rowq.model.settings import Rate, Settings
from rowq.model.stats import EditResult, ScheduleInfo, Stats, Subscription, WorkerInfo
from rowq.model.trail import TrailEntry
from rowq.worker.job import current_delivery
from rowq.worker.worker import Worker

__all__ = [
    "UNLIMITED",
    "Assignment",
    "AttachedTable",
    "Broker",
    "CommitInDoubt",
    "DatabaseError",
    "DatabaseUnavailable",
    "Delivery",
    "Draft",
    "EditResult",
    "Fail",
    "Interrupted",
    "InvalidInput",
    "Lease",
    "LeaseLost",
    "Message",
    "MessageFailed",
    "MissingExtra",
    "NotFound",
    "Page",
    "Progress",
    "Queue",
    "Rate",
    "Retry",
    "RowqError",
    "ScheduleInfo",
    "SchemaError",
    "Selection",
    "Settings",
    "Stats",
    "Subscription",
    "Task",
    "Ticket",
    "TooLarge",
    "Topic",
    "TrailEntry",
    "TransactionAborted",
    "Verbatim",
    "WaitTimeout",
    "Worker",
    "WorkerInfo",
    "connect",
    "current_delivery",
    "exponential",
    "fixed",
]


def __getattr__(name: str) -> Any:
    """`rowq.spark` and its like load at first use, so that `import rowq` stays light."""
    if name in ("server", "spark", "testing"):
        return importlib.import_module(f"rowq.{name}")
    raise AttributeError(f"module 'rowq' has no attribute {name!r}")
