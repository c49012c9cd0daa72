"""Moves messages out of a dead-letter queue.

The server that starts a task runs it. Its record is in the database, so any server can list or
cancel it.
"""

import asyncio
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from rowq.client.find.selection import search_of
from rowq.client.queue import Queue
from rowq.model.errors import RowqError
from rowq.model.flow import Flow, run_async
from rowq.model.settings import Description
from rowq.model.time import SECOND
from rowq.server.problems import logger
from rowq.server.sqs.call import (
    MoveTask,
    Reply,
    SqsCall,
    SqsError,
    SqsQueue,
    invalid,
    invalid_value,
    no_such_queue,
    split_arn,
    stored_in,
    storing,
)
from rowq.store.messages.edit import resend

_FASTEST = 500
_TASKS_KEPT = 10
_ABANDONED_AFTER = 60 * SECOND
_ACTIVE = ("RUNNING", "CANCELLING")


async def start_message_move_task(call: SqsCall) -> Reply:
    source = await _queue_at(call, "SourceArn")
    await call.access.check_verified(source.name)
    rate = call.params.integer("MaxNumberOfMessagesPerSecond", 1, _FASTEST)
    if not await call.sources_of(source.name):
        raise invalid("Source queue must be configured as a Dead Letter Queue.")
    destination = None
    if call.params.optional("DestinationArn", str):
        target = await _queue_at(call, "DestinationArn")
        if target.is_fifo != source.is_fifo or target.name == source.name:
            raise invalid("The destination must be another queue of the same type as the source.")
        destination = target.name
    to_move, now = await source.queue.aio.find(("ready", "blocked")).count(), source.described.now
    task = MoveTask(str(uuid.uuid4()), "RUNNING", now, now, to_move, destination, rate)

    def add(current: Description) -> dict[str, Any]:
        tasks = _tasks(current)
        if any(one.status in _ACTIVE for one in tasks):
            raise invalid(
                "There is already a task running. "
                "Only one active task is allowed for a source queue arn at a given time."
            )
        return storing(current.settings, move_tasks=[task, *tasks][:_TASKS_KEPT])

    await source.revise(add)
    call.service.spawn(_run(call, source, task))
    return {"TaskHandle": _handle(call, source, task)}


async def list_message_move_tasks(call: SqsCall) -> Reply:
    source = await _queue_at(call, "SourceArn")
    limit = call.params.integer("MaxResults", 1, _TASKS_KEPT) or 1
    return {"Results": [_to_wire(call, source, task) for task in _tasks(source.described)[:limit]]}


async def cancel_message_move_task(call: SqsCall) -> Reply:
    task_id, _, arn = call.params.text("TaskHandle").partition("@")
    if split_arn(arn) is None:
        raise invalid("Value for parameter TaskHandle is invalid.")
    if (source := await call.at_arn(arn)) is None:
        raise _not_found("SourceArn")

    def cancel(task: MoveTask) -> MoveTask:
        if task.status != "RUNNING":
            raise invalid("Only active tasks can be cancelled.")
        return replace(task, status="CANCELLING")

    return {"ApproximateNumberOfMessagesMoved": (await _update(source, task_id, cancel)).moved}


async def _run(call: SqsCall, source: SqsQueue, task: MoveTask) -> None:
    try:
        while task.status == "RUNNING":
            task = await _move_some(call, source, task)
            if task.rate is not None and task.status == "RUNNING":
                await asyncio.sleep(1)
                task = await _update(source, task.id, lambda one: _advanced(one, 0, is_over=False))
    except (SqsError, RowqError) as error:
        if isinstance(error, RowqError):
            logger.warning("A move task on %r failed: %s", source.name, error)
        reason = error.code if isinstance(error, SqsError) else "InternalFailure"
        with suppress(SqsError, RowqError):  # The queue is gone, or the task will time out.
            await _update(source, task.id, lambda one: _failed(one, reason))


async def _move_some(call: SqsCall, source: SqsQueue, task: MoveTask) -> MoveTask:
    existing = {queue.name for queue in await call.broker.aio.queues()}

    def destination_of(origin: str | None) -> str:
        if (destination := task.destination or origin) is None:
            raise SqsError("CouldNotDetermineMessageSource", "It was sent to this queue directly.")
        if not call.access.token.reaches(destination):
            raise SqsError("AccessDeniedException", "It came from a queue of another token.")
        if destination not in existing:
            raise no_such_queue()
        return destination

    # No more than were there at the start, or a message that fails again would go round for ever.
    wanted = min(task.rate or _FASTEST, task.to_move - task.moved)
    moved = await run_async(resend_waiting(source.queue, wanted, destination_of))
    is_over = moved < wanted or task.moved + moved == task.to_move
    return await _update(source, task.id, lambda one: _advanced(one, moved, is_over=is_over))


def resend_waiting(
    queue: Queue, limit: int, destination_of: Callable[[str | None], str]
) -> Flow[int]:
    """Send the oldest messages anew, and delete them here, atomically. Returns how many.

    `destination_of` is given the queue that each came from. If it raises, its batch stays.
    """
    waiting = search_of(queue.find(("ready", "blocked")))
    return (yield from waiting.edit(resend(destination_of), most=limit)).changed


def _advanced(task: MoveTask, moved: int, *, is_over: bool) -> MoveTask:
    task = replace(task, moved=task.moved + moved)
    if task.status == "CANCELLING":
        return replace(task, status="CANCELLED")
    return replace(task, status="COMPLETED") if is_over and task.status == "RUNNING" else task


def _failed(task: MoveTask, reason: str) -> MoveTask:
    return replace(task, status="FAILED", failure=reason)


async def _update(
    source: SqsQueue, task_id: str, change: Callable[[MoveTask], MoveTask]
) -> MoveTask:
    def decide(current: Description) -> dict[str, Any]:
        tasks = _tasks(current)
        if all(one.id != task_id for one in tasks):
            raise SqsError("ResourceNotFoundException", "Task does not exist.")
        tasks = [replace(change(t), seen_at=current.now) if t.id == task_id else t for t in tasks]
        return storing(current.settings, move_tasks=tasks)

    return next(t for t in stored_in(await source.revise(decide)).move_tasks if t.id == task_id)


def _tasks(queue: Description) -> list[MoveTask]:
    return [
        _failed(task, "The server that ran it stopped. Start another task to move the rest.")
        if task.status in _ACTIVE and queue.now - task.seen_at > _ABANDONED_AFTER
        else task
        for task in stored_in(queue.settings).move_tasks
    ]


async def _queue_at(call: SqsCall, parameter: str) -> SqsQueue:
    arn = call.params.text(parameter)
    if split_arn(arn) is None:
        raise invalid_value(parameter, arn, "You must use the ARN of a queue.")
    if (found := await call.at_arn(arn)) is None:
        raise _not_found(parameter)
    return found


def _not_found(parameter: str) -> SqsError:
    message = f"The resource that you specified for the {parameter} parameter doesn't exist."
    return SqsError("ResourceNotFoundException", message)


def _handle(call: SqsCall, source: SqsQueue, task: MoveTask) -> str:
    return f"{task.id}@{call.arn_of(source.name)}"


def _to_wire(call: SqsCall, source: SqsQueue, task: MoveTask) -> Reply:
    fields = {
        "TaskHandle": _handle(call, source, task) if task.status == "RUNNING" else None,
        "Status": task.status,
        "SourceArn": call.arn_of(source.name),
        "DestinationArn": task.destination and call.arn_of(task.destination),
        "MaxNumberOfMessagesPerSecond": task.rate,
        "ApproximateNumberOfMessagesMoved": task.moved,
        "ApproximateNumberOfMessagesToMove": task.to_move,
        "FailureReason": task.failure,
        "StartedTimestamp": task.started_at // 1000,
    }
    return {name: value for name, value in fields.items() if value is not None}
