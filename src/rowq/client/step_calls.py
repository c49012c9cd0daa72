"""Calls a step's function or prepares its children, and tells where the step is called."""

import dis
import gc
import inspect
import sys
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from types import FrameType, FunctionType, MethodType
from typing import Any

from rowq.client.application import innermost, return_type
from rowq.client.sending import Sender
from rowq.model.draft import Draft, Prepared, TaskDraft, check_destination
from rowq.model.errors import Cancelled, InvalidInput, StepFailed, StepTimeout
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


def raise_failure(step: StoredStep, answers: list[Any] | None = None) -> None:
    if step.state == "interrupted":
        raise Cancelled(step.name, step.error or "", answers or [])
    if step.state != "done":
        kind = StepTimeout if step.state == "timed out" else StepFailed
        raise kind(step.name, step.error or "")


_TRANSACTION = (
    "it was called inside atomic(), whose rollback would undo its writes and leave it finished. "
    "Take it out of the block, and use steps.transaction for writes that must commit together."
)


class Surroundings:
    """Which blocks of the workflow's own code a step is called in.

    Some blocks cannot hold a step: a transaction would undo its writes and leave it finished, and
    asyncio's timeout would start again with each replay. In `except`, `finally` and the exit of a
    `with`, a step is likely to be a compensation, which a cancel must not skip. Python has no call
    that lists the open blocks, so each is told by a trace that it leaves. Those may differ between
    versions of Python: run tests/workflows/test_cleanup.py and test_misuse.py on each new one.

    Make it just before the function starts. `host` is for a sync one, `body` for an async.
    """

    TIMEOUT = (
        "it was called inside a timeout of asyncio's, which cannot outlast a replay. Use "
        "steps.using(timeout=…), or the `timeout` of a step that waits."
    )

    def __init__(self, host: Host | None, body: object = None) -> None:
        self._host, self._body = host, body
        self._caller = sys._getframe(1).f_code  # noqa: SLF001 - documented, despite its name
        self._outer_error = sys.exception()
        self._outer_depth = host.transaction_depth() if host else 0

    def check(self) -> Flow[None]:
        """Raises InvalidInput if no step can run here."""
        if self._host and self._host.transaction_depth() > self._outer_depth:
            raise InvalidInput(_TRANSACTION)
        if self._body is not None and (yield from step(lambda: False, self._has_timeout)):
            raise InvalidInput(self.TIMEOUT)

    def is_cleaning_up(self, frame: FrameType | None) -> bool:
        if sys.exception() not in (None, self._outer_error):
            return True
        while frame is not None and frame.f_code is not self._caller:
            if frame.f_code.co_name in ("__exit__", "__aexit__") or _is_in_finally(frame):
                return True
            frame = frame.f_back
        return frame is None  # In a task of its own, as under asyncio.shield, it may well be.

    async def _has_timeout(self) -> bool:
        """A suspended coroutine refers to the exit method of each `with` block that it is in. So
        this suspends the function for one turn of the loop, and looks from there."""
        import asyncio

        loop = asyncio.get_running_loop()
        found = loop.create_future()

        def look() -> None:
            coroutine, is_timed = self._body, False
            while coroutine is not None:
                held = [getattr(one, "__func__", one) for one in _callables_of(coroutine)]
                is_timed |= asyncio.Timeout.__aexit__ in held
                is_timed |= getattr(coroutine, "cr_code", None) is asyncio.wait_for.__code__
                coroutine = getattr(coroutine, "cr_await", None)
            if not found.done():
                found.set_result(is_timed)

        loop.call_soon(look)
        return bool(await found)


def _callables_of(coroutine: object) -> list[Any]:
    """Only real functions and methods, since a proxy object may act when it is looked at."""
    return [one for one in gc.get_referents(coroutine) if type(one) in (FunctionType, MethodType)]


def _is_in_finally(frame: FrameType) -> bool:
    """A `finally` block is compiled once for each way out of its `try`. So the instruction that is
    running has a twin, which stands for the same piece of source and has another error handler.
    Other twins, as in the test of a `while`, share theirs."""
    code: Any = dis.Bytecode(frame.f_code)
    instructions = list(code)
    running = [one for one in instructions if one.offset <= frame.f_lasti][-1]
    handlers = {
        tuple(span.target for span in code.exception_entries if span.start <= one.offset < span.end)
        for one in instructions
        if (one.opname, one.positions) == (running.opname, running.positions)
    }
    return len(handlers) > 1
