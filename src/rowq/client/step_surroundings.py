"""Which blocks of the workflow's own code a step is called in.

Some blocks cannot hold a step: a transaction would undo its writes and leave it finished, and
asyncio's timeout would start again with each replay. In `except`, `finally` and the exit of a
`with`, a step is likely to be a compensation, which a cancel must not skip. Python has no call that
lists the open blocks, so each is told by a trace that it leaves. Those may differ between versions
of Python: run tests/workflows/test_cleanup.py and test_misuse.py on each new one.
"""

import dis
import gc
import sys
from types import FrameType, FunctionType, MethodType
from typing import Any

from rowq.model.errors import InvalidInput
from rowq.model.flow import Flow, step
from rowq.store.connections.borrowed import Host

_TRANSACTION = (
    "it was called inside atomic(), whose rollback would undo its writes and leave it finished. "
    "Take it out of the block, and use steps.transaction for writes that must commit together."
)


class Surroundings:
    """Make it just before the function starts. `host` is for a sync one, `body` for an async."""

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
