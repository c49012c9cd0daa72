"""Logic written once for sync and async callers.

A flow is a generator that yields steps. A step can be run either way, and the two drivers below
send its result, or throw its error, back into the flow.
"""

import time
from collections.abc import Awaitable, Callable, Generator
from typing import Any, Protocol, TypeVar

import msgspec

T = TypeVar("T")


class FlowStep(Protocol):
    def run(self) -> Any: ...

    def run_async(self) -> Awaitable[Any]: ...


class _Pair(msgspec.Struct):
    run: Callable[[], Any]
    run_async: Callable[[], Awaitable[Any]]


Flow = Generator[FlowStep, Any, T]


def step(run: Callable[[], T], run_async: Callable[[], Awaitable[T]]) -> Flow[T]:
    result: T = yield _Pair(run, run_async)
    return result


def pause(seconds: float) -> Flow[None]:
    async def sleep() -> None:
        import asyncio

        await asyncio.sleep(seconds)

    return step(lambda: time.sleep(seconds), sleep)


def drive(generator: Generator[Any, Any, T], perform: Callable[[Any], Any]) -> T:
    resume: Callable[[Any], Any] = generator.send
    value = None
    while True:
        try:
            request = resume(value)
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]
        try:
            resume, value = generator.send, perform(request)
        except BaseException as error:
            resume, value = generator.throw, error


async def drive_async(
    generator: Generator[Any, Any, T], perform: Callable[[Any], Awaitable[Any]]
) -> T:
    resume: Callable[[Any], Any] = generator.send
    value = None
    while True:
        try:
            request = resume(value)
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]
        try:
            resume, value = generator.send, await perform(request)
        except BaseException as error:
            resume, value = generator.throw, error


def run(flow: Flow[T]) -> T:
    return drive(flow, lambda step: step.run())


async def run_async(flow: Flow[T]) -> T:
    return await drive_async(flow, lambda step: step.run_async())


class GrowingPause:
    """Pauses that grow from a few milliseconds, for whoever polls."""

    FIRST = 0.004

    def __init__(self, longest: float) -> None:
        self._longest = longest
        self._next = self.FIRST

    def reset(self) -> None:
        self._next = self.FIRST

    def next(self) -> float:
        current, self._next = self._next, min(self._next * 2.5, self._longest)
        return min(current, self._longest)
