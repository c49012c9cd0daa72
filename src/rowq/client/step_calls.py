"""Calls a step's function or prepares its children, and turns what comes back into its value."""

import inspect
import sys
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

from rowq.client.application import innermost, return_type
from rowq.client.sending import Sender
from rowq.model.draft import Draft, Prepared, TaskDraft, check_destination
from rowq.model.errors import InvalidInput, StepFailed, StepTimeout
from rowq.model.flow import Flow, run_async, step
from rowq.model.limits import brief
from rowq.model.payload import decode_result, read_json
from rowq.model.workflows import MAX_CHILDREN, StoredStep
from rowq.store.connections.borrowed import Host


class NotAwaited(InvalidInput):
    """A sync workflow has a step whose function is async."""


def is_async(function: Callable[..., Any]) -> bool:
    """Also under a plain decorator."""
    faces = (function, innermost(function), type(function).__call__)
    return any(map(inspect.iscoroutinefunction, faces))


def call_step(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *conn: Any,
    host: Host | None,
) -> Flow[Any]:
    """`conn` is the first argument, if there is one. In an async workflow, a sync function is kept
    from blocking the event loop. A framework such as Django has a connection for each thread, so
    there the function must run on the thread that has the step's transaction."""

    def in_thread() -> Any:
        result = function(*conn, *args, **kwargs)
        if result is not None and inspect.isawaitable(result):
            if isinstance(result, Coroutine):
                result.close()
            raise NotAwaited("its function is async, so the workflow must be `async def` too.")
        return result

    async def in_task() -> Any:
        import asyncio

        if is_async(function):
            result = function(*conn, *args, **kwargs)
        elif conn and hasattr(conn[0], "run_sync"):
            result = await conn[0].run_sync(function, *args, **kwargs)
        else:
            work = partial(function, *conn, *args, **kwargs)
            thread = asyncio.ensure_future(
                asyncio.to_thread(work) if host is None else run_async(host.call(work))
            )
            try:
                result = await asyncio.shield(thread)
            except asyncio.CancelledError:  # The thread runs on, and nothing must overtake it.
                result = await thread
        return await result if inspect.isawaitable(result) else result

    return step(in_thread, in_task)


def is_task_cancellation(error: BaseException | None) -> bool:
    asyncio = sys.modules.get("asyncio")  # It is slow to import, and sync programs never do.
    return asyncio is not None and isinstance(error, asyncio.CancelledError)


def result_type(function: Callable[..., Any]) -> Any:
    if not callable(function):
        if isinstance(function, Coroutine):
            function.close()
        raise InvalidInput(
            f"it needs a function, and got {brief(function)}. Pass the function and then its "
            "arguments, without calling it."
        )
    return return_type(function)


def list_drafts(drafts: object) -> list[object]:
    if isinstance(drafts, str | bytes | Mapping | Draft) or not isinstance(drafts, Iterable):
        raise InvalidInput(f"gather takes a list of drafts, not {brief(drafts)}.")
    return list(islice(drafts, MAX_CHILDREN + 1))


def prepare_children(drafts: list[object], default_queue: str) -> list[Prepared]:
    if len(drafts) > MAX_CHILDREN:
        raise InvalidInput(
            f"it has more than {MAX_CHILDREN:,} children. Give each child a range of the work."
        )
    sender, children = Sender(), []
    for index, draft in enumerate(drafts):
        if not isinstance(draft, Draft):
            raise InvalidInput(f"a child is a task.draft(…) or a rowq.Draft, not {brief(draft)}.")
        if draft.key is not None:
            raise InvalidInput(
                "a child may have no key, since another message with that key would take its "
                "place and never answer. A step sends its children only once in any case."
            )
        try:
            queue = check_destination(default_queue if draft.queue is None else draft.queue)
            children.append(sender.prepare(draft, queue))
        except InvalidInput as error:
            raise type(error)(f"draft {index}: {error}") from None
    return children


def answers_of_children(step: StoredStep, drafts: Sequence[object]) -> list[Any]:
    """Each child's result, as its task's return type, or else its error."""
    late = set(read_json(step.result or "[]"))
    found: list[Any] = []
    for child in step.children:
        if child.position in late:
            found.append(StepTimeout(step.name, f"message {child.id} did not end in time"))
        elif child.state == "done":
            draft = drafts[child.position] if child.position < len(drafts) else None
            expected = draft.result_type() if isinstance(draft, TaskDraft) else Any
            found.append(decode_result(child.result, expected, f"the result of message {child.id}"))
        else:
            found.append(StepFailed(step.name, child.failure))
    return found
