from . import alembic as alembic, server as server, spark as spark, testing as testing
from .client.broker import Broker as Broker, connect as connect
from .client.delivery import Assignment as Assignment, Delivery as Delivery, Lease as Lease
from .client.find.selection import Page as Page, Selection as Selection
from .client.queue import AttachedTable as AttachedTable, Queue as Queue
from .client.queue_admin import Limit as Limit
from .client.schedules import Schedule as Schedule
from .client.sending import Ticket as Ticket
from .client.task import Task as Task
from .client.tenant import BrokerTenant as BrokerTenant, Tenant as Tenant
from .client.topic import Topic as Topic
from .client.workflow import AsyncSteps as AsyncSteps, Steps as Steps
from .model.draft import Draft as Draft
from .model.errors import (
    Cancelled as Cancelled,
    CommitInDoubt as CommitInDoubt,
    DatabaseError as DatabaseError,
    DatabaseUnavailable as DatabaseUnavailable,
    Fail as Fail,
    Interrupted as Interrupted,
    InvalidInput as InvalidInput,
    LeaseLost as LeaseLost,
    MissingExtra as MissingExtra,
    NotFound as NotFound,
    Retry as Retry,
    RowqError as RowqError,
    SchemaError as SchemaError,
    StepFailed as StepFailed,
    StepTimeout as StepTimeout,
    TooLarge as TooLarge,
    TransactionAborted as TransactionAborted,
    WaitTimeout as WaitTimeout,
)
from .model.figures import (
    EditResult as EditResult,
    Erasure as Erasure,
    ScheduleInfo as ScheduleInfo,
    Stats as Stats,
    Subscription as Subscription,
    TenantStats as TenantStats,
    WorkerInfo as WorkerInfo,
)
from .model.limits import UNLIMITED as UNLIMITED
from .model.message import Message as Message, MessageFailed as MessageFailed, Progress as Progress
from .model.outcome import exponential as exponential, fixed as fixed
from .model.payload import Verbatim as Verbatim
from .model.settings import LimitSettings as LimitSettings, Rate as Rate, Settings as Settings
from .model.trail import TrailEntry as TrailEntry
from .model.workflows import Step as Step
from .worker.job import current_delivery as current_delivery
from .worker.worker import Worker as Worker
