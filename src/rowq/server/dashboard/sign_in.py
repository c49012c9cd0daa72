"""People whose names are verified, what they may do, and the cookies that keep them logged in.

A name is verified by the application that mounts the server, by an OpenID Connect provider (the
code flow with PKCE, through Authlib), or by a token that is one person's own.

A login is a cookie that is signed with its token, or with the secret that the server shares with
its provider. So any server can check it, and making one writes nothing. Only a logout is stored.
"""

import hashlib
import inspect
import os
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec
from itsdangerous import BadData, Signer, URLSafeTimedSerializer
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from rowq.model.errors import InvalidInput, RowqError, missing_extra
from rowq.model.limits import brief, check_name
from rowq.server.problems import Forbidden, ProviderUnavailable, logger
from rowq.server.tokens import Scope, Token, grant_of, is_loopback

T = TypeVar("T")

COOKIE = "rowq_session"
LIFETIME_SECONDS = 12 * 3600
_PREFIX = "ROWQ_OIDC_"
_REQUIRED = ("ISSUER", "CLIENT_ID", "CLIENT_SECRET", "GROUPS")
_EXAMPLE = '{"support": {"scopes": ["work"], "queues": "refunds*"}}'
_TIMEOUT_SECONDS = 10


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


def _serializer(secret: str, kind: type) -> URLSafeTimedSerializer:
    salt, options = f"rowq {kind.__name__}", {"digest_method": hashlib.sha256}
    return URLSafeTimedSerializer(secret, salt, signer_kwargs=options)


def form_key(user: User, session: Session | None) -> str:
    """Under `identify` there is no secret. The key then only ties a form to its person, and
    the check of its origin alone guards it."""
    signer = Signer(user.secret, salt="rowq form", digest_method=hashlib.sha256)
    return signer.get_signature(session.id if session else user.name or "").decode()


class _Group(msgspec.Struct, forbid_unknown_fields=True):
    scopes: str | list[str]
    queues: str | list[str]


class SignInAttempt(msgspec.Struct):
    """What ties the provider's answer to the browser that set out."""

    state: str
    nonce: str
    code_verifier: str
    target: str  # The page to go to afterwards.


class Provider:
    @classmethod
    def from_environment(cls) -> "Provider | None":
        given = {
            name.removeprefix(_PREFIX): value.strip()
            for name, value in os.environ.items()
            if name.startswith(_PREFIX) and value.strip()
        }
        if given and (missing := [_PREFIX + name for name in _REQUIRED if name not in given]):
            raise InvalidInput(f"To sign in with OpenID Connect, also set {', '.join(missing)}.")
        return cls(given) if given else None

    def __init__(self, settings: Mapping[str, str]) -> None:
        issuer = urlsplit(settings["ISSUER"])
        is_local = issuer.scheme == "http" and is_loopback(issuer.hostname or "")
        if not (is_local or (issuer.scheme == "https" and issuer.hostname)):
            raise InvalidInput(f"{_PREFIX}ISSUER must be a URL that begins with https://.")
        try:
            groups = msgspec.json.decode(settings["GROUPS"], type=dict[str, _Group])
        except msgspec.MsgspecError as error:
            raise InvalidInput(f"{_PREFIX}GROUPS must be JSON like {_EXAMPLE}. {error}.") from None
        self._grants = {name: grant_of(one.scopes, one.queues) for name, one in groups.items()}
        self._name_claim = settings.get("NAME_CLAIM")
        self._groups_claim = settings.get("GROUPS_CLAIM", "groups")
        self.secret = settings["CLIENT_SECRET"]
        try:
            import httpx2
            from authlib.integrations.starlette_client import OAuth
        except ImportError:
            raise missing_extra("oidc", "Signing in with OpenID Connect") from None
        self._outages = (httpx2.HTTPError, ValueError)  # The latter for an answer that is not JSON.
        self._client: Any = OAuth().register(
            "rowq",
            client_id=settings["CLIENT_ID"],
            client_secret=self.secret,
            server_metadata_url=f"{issuer.geturl().rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={"code_challenge_method": "S256", "timeout": _TIMEOUT_SECONDS},
        )

    def user(self, name: str, groups: list[str]) -> User:
        """Looked up for each request, so a change to the groups' rights binds open logins too."""
        grants = tuple(self._grants[group] for group in groups if group in self._grants)
        return User(name, grants, self.secret)

    async def begin(self, callback: str, target: str) -> tuple[str, SignInAttempt]:
        """The provider's address to send the browser to."""
        with self._explained():
            # Asked afresh, or a provider that has gone down would leave the browser with no page.
            self._client.server_metadata.clear()
            offered = (await self._client.load_server_metadata()).get("scopes_supported", ())
            scope = "openid profile email" + " groups" * ("groups" in offered)
            made = await self._client.create_authorization_url(callback, scope=scope)
        return made["url"], msgspec.convert({**made, "target": target}, SignInAttempt)

    async def finish(
        self, callback: str, code: str, attempt: SignInAttempt
    ) -> tuple[str, list[str]]:
        """The person's name, and those of their groups that have rights here."""
        client = self._client
        with self._explained():
            token = await client.fetch_access_token(
                callback, code=code, code_verifier=attempt.code_verifier
            )
            audience = {"aud": {"essential": True, "value": client.client_id}}
            claims = await client.parse_id_token(token, attempt.nonce, audience)
            if claims is None:
                raise Forbidden("The provider sent no ID token, so nobody was signed in.")
            # Another person's `begin` may have cleared the metadata meanwhile.
            offered = await client.load_server_metadata()
            if self._groups_claim not in claims and "userinfo_endpoint" in offered:
                claims = {**await client.userinfo(token={**token, "userinfo": claims}), **claims}
        name, groups = self._name_in(claims), claims.get(self._groups_claim)
        groups = groups if isinstance(groups, list) else [groups]
        if not (known := [one for one in self._grants if one in groups]):
            raise Forbidden(
                f"You are {name}, but none of your groups may use this server. Ask whoever runs "
                f"it to add one to {_PREFIX}GROUPS."
            )
        return name, known

    def _name_in(self, claims: Mapping[str, Any]) -> str:
        has_email = claims.get("email") and claims.get("email_verified") not in (False, "false")
        claim = self._name_claim or ("email" if has_email else "sub")
        return check_name(claims.get(claim), f"The provider's claim {brief(claim)}, your name,")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except RowqError:
            raise
        except self._outages as error:
            logger.error("The sign-in provider did not answer: %r", error)
            raise ProviderUnavailable(
                "The sign-in provider does not answer, so nobody was signed in. Try again later."
            ) from None
        except Exception as error:  # Authlib and its token library have many kinds.
            logger.warning("A sign-in was refused: %s", error)
            raise Forbidden(
                f"The provider's answer was not accepted, so nobody was signed in. {error}"
            ) from None
