"""Who may do what."""

import hmac
import ipaddress
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, get_args

import msgspec
from starlette.requests import HTTPConnection

from rowq.model.errors import InvalidInput
from rowq.model.limits import check_name
from rowq.server.problems import Unauthorized

Scope = Literal["send", "work", "read", "admin"]
SCOPES: frozenset[str] = frozenset(get_args(Scope))
TokenSpec = str | Mapping[str, str | Iterable[str] | Mapping[str, str | Iterable[str]]]

_VARIABLES = {
    "ROWQ_TOKEN": "admin",
    "ROWQ_SEND_TOKEN": "send",
    "ROWQ_WORK_TOKEN": "work",
    "ROWQ_READ_TOKEN": "read",
}
_LIMITED_VARIABLE = "ROWQ_LIMITED_TOKENS"
_EXAMPLE = '{"TOKEN": {"scopes": ["work"], "queues": ["mail", "acme-*"], "topics": []}}'
_FITS_A_HEADER = re.compile(r"[!-~]+")


@dataclass(frozen=True)
class Token:
    secret: str = field(repr=False)
    scopes: frozenset[str]
    queues: frozenset[str] | None = None  # None unless it is limited. A `*` ends a prefix.
    topics: frozenset[str] = frozenset()
    name: str | None = None  # The one person whose token it is.

    @property
    def is_limited(self) -> bool:
        return self.queues is not None

    def reaches(self, queue: str) -> bool:
        return self.queues is None or _is_among(queue, self.queues)

    def reaches_topic(self, topic: str) -> bool:
        return self.queues is None or _is_among(topic, self.topics)

    def allows(self, *any_of: Scope) -> bool:
        return "admin" in self.scopes or not self.scopes.isdisjoint(any_of)


ANYONE = Token("", SCOPES)


class Tokens:
    """The server's tokens. With none and no sign-in it is false, and local callers may do all."""

    def __init__(self, given: TokenSpec | None = None, *, has_sign_in: bool = False) -> None:
        """One token that may do everything, or scopes by token; else those in the environment."""
        if given is None:
            given = _from_environment()
        scopes = {given: "admin"} if isinstance(given, str) else given
        self._has_sign_in = has_sign_in
        self._tokens = [_token(secret, grant) for secret, grant in scopes.items()]

    def __iter__(self) -> Iterator[Token]:
        return iter(self._tokens)

    def __bool__(self) -> bool:
        return self._has_sign_in or bool(self._tokens)

    def find(self, secret: str) -> Token | None:
        if not self:
            return ANYONE
        return next((one for one in self if is_same(one.secret, secret)), None)

    def bearer(self, request: HTTPConnection) -> Token:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if (token := self.find(secret.strip() if scheme.lower() == "bearer" else "")) is None:
            raise Unauthorized("Send a known token, as the header 'Authorization: Bearer TOKEN'.")
        return token


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def is_same(expected: str, offered: str) -> bool:
    return offered.isascii() and hmac.compare_digest(expected, offered)


def _from_environment() -> dict[str, Any]:
    scopes: dict[str, set[str]] = {}
    for variable, scope in _VARIABLES.items():
        for secret in os.environ.get(variable, "").split():
            scopes.setdefault(secret, set()).add(scope)
    try:
        text = os.environ.get(_LIMITED_VARIABLE, "").strip() or "{}"
        limited = msgspec.json.decode(text, type=dict[str, dict[str, Any]])
    except (msgspec.MsgspecError, ValueError):
        raise InvalidInput(f"{_LIMITED_VARIABLE} must be JSON such as {_EXAMPLE}.") from None
    if limited.keys() & scopes.keys():
        raise InvalidInput(
            f"A token of {_LIMITED_VARIABLE} is also in a variable that opens every queue. "
            "Remove it from one of them."
        )
    return scopes | limited


def _token(secret: str, grant: Any) -> Token:
    if not isinstance(secret, str) or not _FITS_A_HEADER.fullmatch(secret):
        raise InvalidInput(
            "A token is printable ASCII without spaces. Make one with: openssl rand -hex 24"
        )
    # The scopes are not quoted: with the mapping the wrong way round, they would be the secret.
    advice = "Map each token to one or more of send, work, read and admin."
    if not isinstance(grant, Mapping):
        return Token(secret, _scopes(grant, advice))
    if not {"scopes"} < grant.keys() - {"name"} <= {"scopes", "queues", "topics"}:
        raise InvalidInput(f"A limited token has scopes, and queues or topics, as in {_EXAMPLE}.")
    name = check_name(grant["name"], "A token's name") if "name" in grant else None
    queues, topics = _names(grant.get("queues", ())), _names(grant.get("topics", ()))
    return Token(secret, _scopes(grant["scopes"], advice), queues, topics, name)


def grant_of(scopes: object, queues: object) -> Token:
    """What a person may do, or a group of people. It has no secret."""
    given = _scopes(scopes, "The scopes of people are one or more of work, read and admin.")
    return Token("", given, None if "*" in (names := _names(queues)) else names)


def _scopes(given: object, advice: str) -> frozenset[str]:
    if not (scopes := frozenset(_listed(given))) or not scopes <= SCOPES:
        raise InvalidInput(advice)
    return scopes


def _names(given: object) -> frozenset[str]:
    names = frozenset(check_name(name, "A token's queue or topic") for name in _listed(given))
    if any("*" in name[:-1] for name in names):
        raise InvalidInput("In a token's queues and topics, * may only end a name, as in acme-*.")
    return names


def _listed(given: object) -> list[str]:
    is_many = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    names: list[Any] = list(given) if is_many else [given]  # type: ignore[call-overload]
    if not all(isinstance(name, str) for name in names):
        raise InvalidInput(f"A token's scopes, queues and topics are text, as in {_EXAMPLE}.")
    return names


def _is_among(name: str, names: frozenset[str]) -> bool:
    return name in names or any(one[-1] == "*" and name.startswith(one[:-1]) for one in names)
