"""People whose names are verified, and what they may do in the dashboard.

A name is verified by the application that mounts the server, by an OpenID Connect provider
(oidc.py), or by a token that is one person's own.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from rowq.model.limits import check_name
from rowq.server.tokens import Scope, Token, grant_of


@dataclass(frozen=True)
class Person:
    """What `identify` returns. With no scopes they may do nothing. A `*` ends a prefix."""

    name: str
    scopes: str | Iterable[str] = ()
    queues: str | Iterable[str] = "*"


Identify = Callable[[Request], Person | Awaitable[Person | None] | None]


@dataclass(frozen=True)
class User:
    """Whoever is at a browser."""

    name: str | None  # None under a shared token.
    grants: tuple[Token, ...]  # A person has one for each of their groups.
    secret: str = field(default="", repr=False)  # Signs their login and their forms.

    @classmethod
    def of_token(cls, token: Token) -> "User":
        return cls(token.name, (token,), token.secret)

    def may(self, scope: Scope, queue: str | None = None) -> bool:
        """In the queue, or else anywhere."""
        grants = [one for one in self.grants if one.allows(scope)]
        return any(queue is None or one.reaches(queue) for one in grants)

    def token_for(self, scope: Scope) -> Token:
        """Only the grants with this scope count: one's scope must not open another's queues."""
        grants = [one for one in self.grants if one.allows(scope)]
        if unlimited := [one.scopes for one in grants if not one.is_limited]:
            return Token("", frozenset().union(*unlimited), name=self.name)
        queues = frozenset(name for one in grants for name in one.queues or ())
        return Token("", frozenset([scope]), queues, name=self.name)


async def identified(identify: Identify, request: Request) -> User | None:
    # In a thread, since a plain function may well ask a database.
    person = await run_in_threadpool(identify, request)
    if inspect.isawaitable(person):
        person = await person
    if person is None:
        return None
    if not isinstance(person, Person):
        raise TypeError(f"identify must return a Person or None, not a {type(person).__name__}.")
    grants = (grant_of(person.scopes, person.queues),) if person.scopes else ()
    return User(check_name(person.name, "A person's name"), grants)
