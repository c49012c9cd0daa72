"""What is checked before a request is believed: where it comes from, its size and its path."""

import ipaddress
import re
from functools import lru_cache
from urllib.parse import unquote

from starlette.requests import HTTPConnection, Request
from starlette.types import Scope as AsgiScope

from rowq.model.errors import TooLarge
from rowq.server.problems import Forbidden, Unauthorized
from rowq.server.tokens import Scope, Token, Tokens

# Room for a payload of 1 MiB whose every letter is written as a \u escape.
MAX_BODY_BYTES = 4 * 1024 * 1024

_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::\d+)?")
_ADDED_BY_PROXIES = ("forwarded", "x-forwarded-", "x-real-ip", "via")
_ESCAPED_SLASH_OR_PERCENT = re.compile("%(2[Ff5])")


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def check_local(request: HTTPConnection) -> None:
    """For a server with no token: refuse other machines, and other sites' pages in a browser."""
    host = _HOST.fullmatch(request.headers.get("host", ""))
    peer = request.client
    # A proxy on this machine makes anyone look local, and passes on whatever Host they claim.
    is_direct = not any(name.startswith(_ADDED_BY_PROXIES) for name in request.headers)
    is_from_here = is_direct and (peer is None or is_loopback(peer.host))
    if not (is_from_here and host and is_loopback(host[1] or host[2])):
        raise Forbidden(
            "This server has no token, so it answers only its own machine, at localhost or "
            "127.0.0.1 and with no proxy between. Set ROWQ_TOKEN to serve others."
        )
    origin = request.headers.get("origin")
    if origin is not None and origin.partition("://")[2] != host[0]:
        raise Forbidden("This server has no token, so it refuses requests from other web sites.")


def bearer(request: HTTPConnection, tokens: Tokens) -> Token:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    token = tokens.find(secret.strip() if scheme.lower() == "bearer" else "")
    if token is None:
        raise Unauthorized("Send a known token, as the header 'Authorization: Bearer TOKEN'.")
    return token


def require(token: Token, *any_of: Scope) -> None:
    if not token.allows(*any_of):
        raise Forbidden(f"This needs a token with the scope {' or '.join(any_of)}.")


async def read_body(request: Request, limit: int = MAX_BODY_BYTES) -> bytes:
    """Stops at the limit, and reads nothing of a body that is declared to be over it."""
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and (len(declared) > 18 or int(declared) > limit):
        raise _too_large(limit)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise _too_large(limit)
    return bytes(body)


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"The request's body is over {limit:,} bytes. Send less at a time.")


def keeping_slashes(scope: AsgiScope) -> AsgiScope:
    """ASGI decodes %2F before routing, but a queue's name may hold a slash.

    The path keeps that escape and %25, for `unquote` to undo once the route has matched.
    """
    raw = scope.get("raw_path")
    if not raw or b"%" not in raw:
        return scope
    text = re.sub("%(?![0-9A-Fa-f]{2})", "%25", raw.decode(errors="surrogateescape"))
    path = unquote(_ESCAPED_SLASH_OR_PERCENT.sub(r"%25\1", text), errors="surrogateescape")
    return {**scope, "path": path}
