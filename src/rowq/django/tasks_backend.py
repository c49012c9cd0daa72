"""The backend for `django.tasks` and its backport: sends tasks as messages, and runs them.

A message's kind is the task's dotted path, and its payload names the backend. One handler on each
queue takes all of a backend's messages and imports their tasks, so a task may be in any module.
"""

import builtins
import re
import traceback
from collections.abc import Iterator
from datetime import datetime
from importlib import import_module, util
from typing import Any, cast

import django
from django.apps import apps
from django.conf import settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone
from django.utils.module_loading import import_string

from rowq.client.delivery import Delivery, settler_of
from rowq.django.project import broker
from rowq.model.errors import Fail, Interrupted, InvalidInput
from rowq.model.limits import brief
from rowq.model.message import Message, row_of
from rowq.model.payload import encode_result
from rowq.model.trail import TrailEntry
from rowq.worker.job import Attempt

_has_backport = any(app.partition(".")[0] == "django_tasks" for app in settings.INSTALLED_APPS)
_is_backport = _has_backport or django.VERSION < (6,)
_package = "django_tasks" if _is_backport else "django.tasks"

if util.find_spec(_package) is None:
    raise ImproperlyConfigured(
        "TASKS names rowq's backend, but this Django has no django.tasks. Upgrade to Django 6, or "
        "`pip install django-tasks`."
    )

tasks: Any = import_module(_package)
base: Any = import_module(f"{_package}.base")
exceptions: Any = import_module(f"{_package}.exceptions")
signals: Any = import_module(f"{_package}.signals")
BaseTaskBackend: Any = import_module(f"{_package}.backends.base").BaseTaskBackend
normalize_json: Any = import_module(
    "django_tasks.utils" if _is_backport else "django.utils.json"
).normalize_json


_OPTIONS = ("max_attempts", "backoff", "timeout")
_MARK = "django_tasks"  # The payload's field with the backend's alias.

_handled: set[tuple[str, str]] = set()  # Aliases and queues. Django makes a backend per thread.


class Backend(BaseTaskBackend):
    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        for name in self.options:
            if name not in _OPTIONS:
                raise ImproperlyConfigured(
                    f'TASKS["{alias}"]["OPTIONS"] has no {brief(name)}. '
                    f"It takes {', '.join(_OPTIONS)}."
                )
        for queue in sorted(self.queues):
            self._handle(queue)

    def check(self, **kwargs: Any) -> Iterator[Any]:
        if not apps.is_installed("rowq.django"):
            yield checks.Error(
                "Without its app, rowq has no tables and no worker to run tasks.",
                hint='Add "rowq.django" to INSTALLED_APPS.',
                id="rowq.E002",
            )
        if not self.queues:
            yield checks.Warning(
                "With no QUEUES, a worker knows only those that a task in a tasks.py is declared "
                "with. What is sent to another would wait for ever.",
                hint=f'List every queue in TASKS["{self.alias}"]["QUEUES"].',
                id="rowq.W004",
            )

    def validate_task(self, task: Any) -> None:
        super().validate_task(task)
        self._handle(task.queue_name)

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        self.validate_task(task)
        args, kwargs, at = normalize_json(args), normalize_json(kwargs), task.run_after
        payload = {_MARK: self.alias, "args": args, "kwargs": kwargs}
        if at is not None:
            payload["run_after"] = at.isoformat()
        ticket = broker.queue(task.queue_name).send(
            payload,
            kind=task.module_path,
            priority=int(task.priority),
            at=at if at is None or timezone.is_aware(at) else timezone.make_aware(at),
            max_attempts=self.options.get("max_attempts", 1),
        )
        result = base.TaskResult(
            task=task,
            id=str(ticket.id),
            status=base.TaskResultStatus.READY,
            enqueued_at=timezone.now(),
            started_at=None,
            last_attempted_at=None,
            finished_at=None,
            args=args,
            kwargs=kwargs,
            backend=self.alias,
            errors=[],
            worker_ids=[],
        )
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        try:
            message = broker.get(int(result_id))
        except (TypeError, ValueError):  # Not a number, or too large for an id.
            message = None
        payload = message and message.payload
        if message is None or not isinstance(payload, dict) or payload.get(_MARK) != self.alias:
            raise exceptions.TaskResultDoesNotExist(result_id)
        return self._result_of(message)

    def _result_of(self, message: Message[Any]) -> Any:
        at = message.payload.get("run_after")
        task = task_at(message.kind).using(
            backend=self.alias,
            priority=message.priority,
            queue_name=self._queue_of(message),
            run_after=None if at is None else datetime.fromisoformat(at),
        )
        return result_of(message, task)

    def _queue_of(self, message: Message[Any]) -> str | None:
        """It may have been moved to a queue that Django would refuse, such as a dead letter one."""
        known = (message.died_in or message.queue, message.moved_from)
        return next((name for name in known if not self.queues or name in self.queues), None)

    def _handle(self, queue: str) -> None:
        alias = self.alias
        if (alias, queue) in _handled:
            return

        def run_django_task(delivery: Delivery[Any]) -> dict[str, Any]:
            backend: Backend = tasks.task_backends[alias]
            return backend._run(delivery)

        try:
            handler = broker.queue(queue).handler(where={_MARK: alias}, **self.options)
            handler(run_django_task)
        except InvalidInput as error:
            raise ImproperlyConfigured(f'TASKS["{alias}"] cannot be used: {error}') from None
        _handled.add((alias, queue))

    def _run(self, delivery: Delivery[Any]) -> dict[str, Any]:
        result = self._result_of(delivery)
        task, sender, statuses = result.task, type(self), base.TaskResultStatus
        context = [base.TaskContext(task_result=result)] if task.takes_context else []
        try:
            signals.task_started.send(sender, task_result=result)
            value = normalize_json(task.call(*context, *result.args, **result.kwargs))
            stored = {"return_value": value, "worker": row_of(delivery).holder_name}
            # The worker makes these two checks as well, but too late for `task_finished`.
            cast(Attempt, settler_of(delivery)).check_return()
            encode_result(stored)
        except BaseException as error:
            if _is_final(delivery, error):
                result.errors.append(_error_of(error))
                updated(result, status=statuses.FAILED, finished_at=timezone.now())
                signals.task_finished.send_robust(sender, task_result=result)
            raise
        updated(result, status=statuses.SUCCESSFUL, finished_at=timezone.now(), _return_value=value)
        # Robust, since a receiver's fault must not have the task run again.
        signals.task_finished.send_robust(sender, task_result=result)
        return stored


def _is_final(delivery: Delivery[Any], error: BaseException) -> bool:
    if isinstance(error, Interrupted) and delivery.interruption != "timed out":
        return delivery.interruption == "cancelled"  # Otherwise it goes to another worker.
    return isinstance(error, Fail) or delivery.is_last_attempt


def _error_of(error: BaseException) -> Any:
    return base.TaskError(
        exception_class_path=f"{type(error).__module__}.{type(error).__qualname__}",
        traceback="".join(traceback.format_exception(error)),
    )


_STATUSES = {"running": "RUNNING", "done": "SUCCESSFUL", "dead": "FAILED", "cancelled": "FAILED"}
# The events that end an attempt or a message without an exception, and one to stand for each.
_STAND_INS = {
    "cancelled": "rowq.Interrupted",
    "crashed": "rowq.LeaseLost",
    "lapsed": "rowq.LeaseLost",
    "expired": "builtins.TimeoutError",
}
_UNKNOWN_WORKER = "unknown"


def task_at(path: str | None) -> Any:
    """Only a Task is ever called, whatever else a message may name."""
    task = import_string(path or "")
    if not isinstance(task, base.Task):
        raise ImportError(f"{path} is not a task. Decorate it with @task.")
    return task


def result_of(message: Message[Any], task: Any) -> Any:
    payload, state = message.payload, "dead" if message.died_in else message.state
    ended = message.result if state == "done" and isinstance(message.result, dict) else {}
    workers = [_UNKNOWN_WORKER] * message.attempts
    if workers:
        workers[-1] = ended.get("worker") or row_of(message).holder_name or _UNKNOWN_WORKER
    result = base.TaskResult(
        task=task,
        id=str(message.id),
        status=base.TaskResultStatus(_STATUSES.get(state, "READY")),
        enqueued_at=_local(message.sent_at),
        started_at=_local(message.first_attempt_at),
        last_attempted_at=_local(message.last_attempt_at),
        finished_at=_local(message.finished_at),
        args=payload["args"],
        kwargs=payload["kwargs"],
        backend=task.backend,
        errors=[
            _error_in_trail(one) for one in message.trail if one.event in ("failed", *_STAND_INS)
        ],
        worker_ids=workers,
    )
    return updated(result, _return_value=ended.get("return_value"))


def updated(result: Any, **changes: Any) -> Any:
    """A TaskResult is frozen, and this is how Django's own backends change one."""
    for name, value in changes.items():
        object.__setattr__(result, name, value)
    return result


def _local(moment: datetime | None) -> datetime | None:
    if moment is None or settings.USE_TZ:
        return moment
    naive: datetime = timezone.make_naive(moment)
    return naive


def _error_in_trail(entry: TrailEntry) -> Any:
    return base.TaskError(
        exception_class_path=_STAND_INS.get(entry.event) or _class_path(entry),
        traceback=entry.traceback or entry.error or entry.event,
    )


def _class_path(entry: TrailEntry) -> str:
    """An error's summary begins with its class's name, and its traceback adds the module."""
    name = re.split("[:;]", entry.error or "", maxsplit=1)[0]
    if found := re.findall(rf"^([\w.<>]+\.{re.escape(name)})(?::|$)", entry.traceback or "", re.M):
        return str(found[-1])
    return f"builtins.{name if hasattr(builtins, name) else 'Exception'}"
