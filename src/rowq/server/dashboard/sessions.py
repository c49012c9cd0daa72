"""Logins that any server with the same secrets can check, and the guard against forged forms.

A login is a cookie that is signed with its token, or with the secret that the server shares with
its OpenID Connect provider. So making one writes nothing. Only a logout is stored in the database.
"""

import hashlib
import secrets
import time
from functools import partial
from typing import TypeVar

import msgspec
from itsdangerous import BadData, Signer, URLSafeTimedSerializer
from starlette.requests import Request

from rowq.client.broker import Broker, database_of
from rowq.model.flow import run_async
from rowq.server.problems import Forbidden
from rowq.server.service import Service
from rowq.server.sign_in import User
from rowq.store import dashboard

T = TypeVar("T")

COOKIE = "rowq_session"
LIFETIME_SECONDS = 12 * 3600


class Session(msgspec.Struct, array_like=True):
    """It does not contain its secret, so it cannot open the API."""

    id: str = msgspec.field(default_factory=lambda: secrets.token_hex(12))
    name: str = ""  # These two are from the provider. Under a token they are empty.
    groups: list[str] = []


def seal(secret: str, value: msgspec.Struct) -> str:
    """Signed and dated, for a cookie."""
    return _serializer(secret, type(value)).dumps(msgspec.to_builtins(value))


def unseal(secret: str, cookie: str, kind: type[T], seconds: int) -> T | None:
    """None if it is forged, or older than that."""
    try:
        value, sealed_at = _serializer(secret, kind).loads(cookie, return_timestamp=True)
    except BadData:
        return None
    # Not by `max_age`, which refuses what a server sealed whose clock is ahead of this one's.
    return msgspec.convert(value, kind) if time.time() < sealed_at.timestamp() + seconds else None


def login_of(request: Request, service: Service) -> tuple[User, Session] | None:
    """It may have been logged out since."""
    cookie, provider = request.cookies.get(COOKIE, ""), service.provider
    for token in service.tokens if cookie else ():
        if session := unseal(token.secret, cookie, Session, LIFETIME_SECONDS):
            return User.of_token(token), session
    if provider and (session := unseal(provider.secret, cookie, Session, LIFETIME_SECONDS)):
        return provider.user(session.name, session.groups), session
    return None


async def end(broker: Broker, session: Session) -> None:
    # With a margin, since another server's clock may be behind this one's.
    adding = partial(dashboard.add_logout, login=session.id, seconds=2 * LIFETIME_SECONDS)
    await run_async(database_of(broker).transaction(adding, repeatable=True))


async def has_ended(broker: Broker, session: Session) -> bool:
    reading = partial(dashboard.has_logout, login=session.id)
    return await run_async(database_of(broker).read(reading))


def form_key(user: User, session: Session | None) -> str:
    """Under `identify` there is no secret. The key then only ties a form to its person, and
    `check_same_site` alone guards it."""
    signer = Signer(user.secret, salt="rowq form", digest_method=hashlib.sha256)
    return signer.get_signature(session.id if session else user.name or "").decode()


def check_same_site(request: Request) -> None:
    # Browsers send Sec-Fetch-Site over HTTPS and to localhost. It is right even behind a proxy.
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    is_own = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not (is_own if site is None else site in ("same-origin", "none")):
        raise Forbidden("This form was sent from another web site, so nothing was changed.")


def _serializer(secret: str, kind: type) -> URLSafeTimedSerializer:
    salt, options = f"rowq {kind.__name__}", {"digest_method": hashlib.sha256}
    return URLSafeTimedSerializer(secret, salt, signer_kwargs=options)
