"""Who may do what."""

import hmac
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import msgspec

from rowq.model.errors import InvalidInput
from rowq.model.limits import check_name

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
class Names:
    """Some queues, or some topics."""

    whole: frozenset[str]
    prefixes: tuple[str, ...]

    def __contains__(self, name: str) -> bool:
        return name in self.whole or name.startswith(self.prefixes)


@dataclass(frozen=True)
class Token:
    secret: str = field(repr=False)
    scopes: frozenset[str]
    queues: Names | None = None  # Both are None unless it is limited.
    topics: Names | None = None
    name: str | None = None  # The one person whose token it is.

    @property
    def is_limited(self) -> bool:
        return self.queues is not None

    def reaches(self, queue: str) -> bool:
        return self.queues is None or queue in self.queues

    def reaches_topic(self, topic: str) -> bool:
        return self.topics is None or topic in self.topics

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
        self._tokens = [_checked(secret, names) for secret, names in scopes.items()]

    def __iter__(self) -> Iterator[Token]:
        return iter(self._tokens)

    def __bool__(self) -> bool:
        return self._has_sign_in or bool(self._tokens)

    def find(self, secret: str) -> Token | None:
        if not self:
            return ANYONE
        offered = secret.encode(errors="replace") if secret.isascii() else b""
        return next((t for t in self if hmac.compare_digest(t.secret.encode(), offered)), None)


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


def _limited(secret: str, grant: Mapping[str, Any]) -> Token:
    if not {"scopes"} < grant.keys() - {"name"} <= {"scopes", "queues", "topics"}:
        raise InvalidInput(f"A limited token has scopes, and queues or topics, as in {_EXAMPLE}.")
    scopes = _checked(secret, _listed(grant["scopes"])).scopes
    name = check_name(grant["name"], "A token's name") if "name" in grant else None
    queues, topics = _names(grant.get("queues", ())), _names(grant.get("topics", ()))
    return Token(secret, scopes, queues, topics, name)


def grant_of(scopes: object, queues: object) -> Token:
    """What a person may do, or a group of people. It has no secret."""
    if not (given := frozenset(_listed(scopes))) or not given <= SCOPES:
        raise InvalidInput("The scopes of people are one or more of work, read and admin.")
    names = _names(queues)
    return Token("", given) if "" in names.prefixes else Token("", given, names, _names(()))


def _names(given: object) -> Names:
    names = {check_name(name, "A token's queue or topic") for name in _listed(given)}
    if any("*" in name[:-1] for name in names):
        raise InvalidInput("In a token's queues and topics, * may only end a name, as in acme-*.")
    prefixes = {name for name in names if name.endswith("*")}
    return Names(frozenset(names - prefixes), tuple(name[:-1] for name in prefixes))


def _listed(given: object) -> list[str]:
    names: list[Any] = list(given) if isinstance(given, list | tuple | set | frozenset) else [given]
    if not all(isinstance(name, str) for name in names):
        raise InvalidInput(f"A token's scopes, queues and topics are text, as in {_EXAMPLE}.")
    return names


def _checked(secret: str, names: str | Iterable[str]) -> Token:
    if isinstance(names, Mapping):
        return _limited(secret, names)
    if not isinstance(secret, str) or not _FITS_A_HEADER.fullmatch(secret):
        raise InvalidInput(
            "A token is printable ASCII without spaces. Make one with: openssl rand -hex 24"
        )
    scopes = frozenset([names] if isinstance(names, str) else names)
    if not scopes or not scopes <= SCOPES:
        # Not quoted: with the mapping the wrong way round, it would be the secret.
        raise InvalidInput("Map each token to one or more of send, work, read and admin.")
    return Token(secret, scopes)
