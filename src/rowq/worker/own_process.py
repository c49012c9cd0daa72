"""What a worker does to its own process: signals, garbage collection, and ways to exit."""

import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)

_replaced: dict[int, Any] = {}  # The handlers from before `handling_signals`, while that lasts.
_forking = threading.local()


@contextmanager
def handling_signals(on_signal: Callable[[], object]) -> Iterator[None]:
    """A process that is forked meanwhile gets the earlier handlers, so that it can be ended."""
    for number in _STOP_SIGNALS:
        _replaced[number] = signal.signal(number, lambda *_: on_signal())
    try:
        yield
    finally:
        _restore_handlers()


def _restore_handlers() -> None:
    while _replaced:
        number, handler = _replaced.popitem()
        signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _before_fork() -> None:
    # A signal that reached the child before its handlers were restored would be lost.
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS) if _replaced else None


def _after_fork() -> None:
    if (mask := getattr(_forking, "mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_restore_handlers)
    os.register_at_fork(after_in_parent=_after_fork, after_in_child=_after_fork)


@contextmanager
def sparing_old_objects() -> Iterator[None]:
    """Keep the garbage collector away from the objects that exist now.

    Prefetched messages live long enough to set off full collections, several a second, and each
    would walk every module that the application has imported."""
    if gc.get_freeze_count():  # The application has frozen its objects itself.
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def exit_forked_child(error: BaseException | None) -> NoReturn:
    """It has left its handler, and must not go on as a copy of the worker. It ends as a program
    would, but it runs no exit hook: those belong to the worker, as its connections do."""
    status = error.code if isinstance(error, SystemExit) else error
    if isinstance(status, BaseException):
        traceback.print_exception(status)
    elif not isinstance(status, int | None):
        print(status, file=sys.stderr)
    exit_at_once(status if isinstance(status, int) else int(status is not None))


def exit_at_once(status: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
    os._exit(status & 0xFF)
