"""What the pages of one server have in common: the ways to sign in, and work that outlasts a page.

A read that takes too long for a page goes on behind it, and later pages get its result.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from starlette.requests import Request

from rowq.server.dashboard import sign_in
from rowq.server.dashboard.sign_in import Identify, Provider, Session, User, unseal
from rowq.server.service import Service
from rowq.server.tokens import Scope

T = TypeVar("T")

_QUICK_SECONDS = 0.3  # A read that takes no longer is simply made again.
_REUSE = 20  # A slower one's result is reused for this many times as long as it took.
_MOST_KEPT = 100


@dataclass
class _Reading:
    task: asyncio.Task[Any]
    earlier: Any  # What the same read gave the last time.
    started: float = field(default_factory=time.monotonic)
    fresh_until: float = 0

    @property
    def has_result(self) -> bool:
        return self.task.done() and not self.task.cancelled() and not self.task.exception()

    def note_end(self, _task: object) -> None:
        if (took := time.monotonic() - self.started) > _QUICK_SECONDS and self.has_result:
            self.fresh_until = time.monotonic() + _REUSE * took


@dataclass
class Site:
    service: Service
    provider: Provider | None
    identify: Identify | None
    login_url: str | None
    scopes: dict[str, Scope | None] = field(default_factory=dict)  # Of what a link may lead to.
    edits: dict[str, Any] = field(default_factory=dict)  # Under way or failed, by confirmation.
    readings: dict[Hashable, _Reading] = field(default_factory=dict)

    async def slow_read(
        self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]], seconds: float
    ) -> T | None:
        """The result if it comes within `seconds`, or else the earlier one. However many pages
        ask for it, it runs one at a time, and seldom."""
        last = self.readings.pop(key, None)
        if last is None or (last.task.done() and time.monotonic() >= last.fresh_until):
            earlier = last.task.result() if last and last.has_result else None
            last = _Reading(self.service.spawn(work()), earlier)
            last.task.add_done_callback(last.note_end)
        self.readings[key] = last
        if len(self.readings) > _MOST_KEPT:
            del self.readings[next(iter(self.readings))]
        await asyncio.wait([last.task], timeout=seconds)
        result: T | None = last.task.result() if last.task.done() else last.earlier
        return result

    def login_of(self, request: Request) -> tuple[User, Session] | None:
        """It may have been logged out since."""
        cookie, seconds = request.cookies.get(sign_in.COOKIE, ""), sign_in.LIFETIME_SECONDS
        for token in self.service.tokens if cookie else ():
            if session := unseal(token.secret, cookie, Session, seconds):
                return User.of_token(token), session
        if self.provider and (session := unseal(self.provider.secret, cookie, Session, seconds)):
            return self.provider.user(session.name, session.groups), session
        return None
