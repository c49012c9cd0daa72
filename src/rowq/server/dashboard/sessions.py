"""Logins that any server with the same tokens can check, and the guard against forged forms.

A login is a signed cookie, so making one writes nothing. Only a logout is stored in the database.
"""

import hashlib
import hmac
import secrets
import time

from itsdangerous import Signer
from starlette.requests import Request

from rowq.client.broker import Broker, database_of
from rowq.model.flow import run_async
from rowq.server.problems import Forbidden
from rowq.server.tokens import Token, Tokens
from rowq.store import dashboard

COOKIE = "rowq_session"
LIFETIME_SECONDS = 12 * 3600


def new_session(token: Token) -> str:
    """A session is signed with the token but does not contain it, so it cannot open the API."""
    claim = f"{int(time.time()) + LIFETIME_SECONDS}.{secrets.token_hex(12)}"
    return _signer(token, "session").sign(claim).decode()


def token_of(session: str, tokens: Tokens) -> Token | None:
    for token in tokens:
        if _signer(token, "session").validate(session):
            return token if time.time() < int(session.partition(".")[0]) else None
    return None


async def end(broker: Broker, session: str) -> None:
    """For a session that `token_of` accepts."""
    expiry, login, _ = session.split(".")
    # With a margin, since another server's clock may be behind this one's.
    seconds = int(expiry) - int(time.time()) + LIFETIME_SECONDS
    await run_async(
        database_of(broker).transaction(
            lambda tx: dashboard.add_logout(tx, login, seconds), repeatable=True
        )
    )


async def has_ended(broker: Broker, session: str) -> bool:
    _, login, _ = session.split(".")
    return await run_async(database_of(broker).read(lambda tx: dashboard.has_logout(tx, login)))


def form_key(token: Token, session: str) -> str:
    return _signer(token, "form").get_signature(session).decode()


def check_same_site(request: Request) -> None:
    # Browsers send Sec-Fetch-Site over HTTPS and to localhost. It is right even behind a proxy.
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    is_own = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not (is_own if site is None else site in ("same-origin", "none")):
        raise Forbidden("This form was sent from another web site, so nothing was changed.")


def is_same(expected: str, offered: str) -> bool:
    return offered.isascii() and hmac.compare_digest(expected, offered)


def _signer(token: Token, purpose: str) -> Signer:
    return Signer(token.secret, salt=f"rowq {purpose}", digest_method=hashlib.sha256)
