"""Signals and garbage collection, for a worker that has its process to itself."""

import gc
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)

_replaced: dict[int, Any] = {}  # The handlers from before `handling_signals`, while that lasts.
_forking = threading.local()


@contextmanager
def handling_signals(on_signal: Callable[[], object]) -> Iterator[None]:
    """A process that is forked meanwhile gets the earlier handlers, so that it can be ended."""
    for number in STOP_SIGNALS:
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
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS) if _replaced else None


def _after_fork() -> None:
    if (mask := getattr(_forking, "mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _after_fork_in_child() -> None:
    _restore_handlers()
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )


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
