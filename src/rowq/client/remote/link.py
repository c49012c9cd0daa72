"""Requests to a server: single ones with the error that each failure is, and their retries.

What matters is whether the server may have acted. A request that was never sent raises NotSent, and
one whose answer was lost raises AnswerLost. Requests go straight to the transport that httpx
chooses, below the layer that would follow redirects, keep cookies and log every URL.
"""

import asyncio
import os
import random
import re
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from functools import cached_property, partial
from typing import Any

import msgspec

from rowq.client.calls import Remote
from rowq.client.remote.protocol import MEDIA_TYPE, OPERATION_HEADER, PATH, Effect
from rowq.model import errors
from rowq.model.errors import CommitInDoubt, DatabaseUnavailable, InvalidInput, missing_extra
from rowq.model.flow import Flow, GrowingPause, pause, step
from rowq.model.limits import brief

try:
    import httpx
except ModuleNotFoundError:
    raise missing_extra("remote", "A broker on a server's URL") from None

Body = bytes | Iterable[bytes]

_TOKEN_VARIABLE = "ROWQ_CLIENT_TOKEN"
_IDLE_SECONDS = 4  # Below uvicorn's default, so that no request meets a connection being closed.
_CONNECT_SECONDS = 10
_FIRST_CONTACT_SECONDS = 2  # A server that has never answered is more likely a mistake in the URL.
_ERRORS: dict[str, type[errors.RowqError]] = {
    "invalid_input": InvalidInput,
    "too_large": errors.TooLarge,
    "not_found": errors.NotFound,
    "lease_lost": errors.LeaseLost,
    "schema_error": errors.SchemaError,
    "commit_in_doubt": CommitInDoubt,
    "database_unavailable": DatabaseUnavailable,
}


class NotSent(DatabaseUnavailable):
    pass


class AnswerLost(CommitInDoubt):
    pass


class _Problem(msgspec.Struct):
    code: str
    detail: str


class Link(Remote):
    def __init__(
        self,
        url: str,
        token: str | None,
        pool_size: int,
        poll_interval: float | None,
        notify: bool,
        timeout: float,
    ) -> None:
        self._url, self._pool_size, self.timeout = _checked_url(url), pool_size, timeout
        self.poll_interval, self.notify = poll_interval or 1.0, notify
        # Unlike a dict, this does not show the token in its repr.
        self._headers = httpx.Headers({"content-type": MEDIA_TYPE, "user-agent": "rowq"})
        if token := _checked_token(token):
            self._headers["authorization"] = f"Bearer {token}"
        # By process, since a fork shares no socket and no thread.
        self._pools: dict[int, httpx.BaseTransport] = {}
        self._threads: dict[int, ThreadPoolExecutor] = {}
        self._has_answered = False

    def __str__(self) -> str:
        return str(self._url).rstrip("/")

    def ask(self, operation: str, request: object, answer: Any, effect: Effect) -> Flow[Any]:
        body = encode(request)
        return self.retrying(lambda _: self.once(operation, body), answer, effect)

    def retrying(
        self, attempt: Callable[[bool], Flow[bytes]], answer: Any, effect: Effect
    ) -> Flow[Any]:
        """`attempt` is told whether an earlier try may have gone through. `answer` is a type."""
        pauses, failing_since = GrowingPause(1), None
        doubt: CommitInDoubt | None = None
        while True:
            try:
                return msgspec.msgpack.decode((yield from attempt(doubt is not None)), type=answer)
            except (NotSent, AnswerLost) as error:
                if isinstance(error, AnswerLost) and effect != "read":
                    doubt = CommitInDoubt(f"{error} The change may or may not have been made.")
                patience = self.timeout if self._has_answered else _FIRST_CONTACT_SECONDS
                failing_since = failing_since or time.monotonic()
                is_late = time.monotonic() - failing_since >= min(patience, self.timeout)
                if is_late or (doubt and effect == "once"):
                    raise doubt or DatabaseUnavailable(str(error)) from None
            except DatabaseUnavailable as error:
                raise doubt or error from None
            yield from pause(pauses.next() * random.uniform(0.5, 1))

    def once(
        self, operation: str, body: Body, *, wait: float = 0, undo: Callable[[], None] | None = None
    ) -> Flow[bytes]:
        """An async caller borrows a thread, so one pool serves every event loop. A request that
        will `wait` at the server holds none. `undo` follows a request whose awaiter was cancelled.
        """
        posting = partial(self.post, operation, body, self.timeout + wait)

        async def run_async() -> bytes:
            future = None
            try:
                if wait and isinstance(body, bytes):
                    async with self.own_connection() as post:
                        return await post(operation, body, self.timeout + wait)
                return await asyncio.wrap_future(future := self._executor().submit(posting))
            except asyncio.CancelledError:
                if undo and future:
                    future.add_done_callback(lambda _: self._executor().submit(undo))
                elif undo:
                    self._executor().submit(undo)
                raise

        return step(posting, run_async)

    def post(self, operation: str, body: Body, seconds: float) -> bytes:
        """The server may stay silent for `seconds`. Its answer must then be whole in time."""
        if (pool := self._pools.get(pid := os.getpid())) is None:
            pool = self._pools.setdefault(pid, self._transport(httpx.Client))
        with self._translated():
            response = pool.handle_request(self._request(operation, body, seconds))
            try:
                deadline = time.monotonic() + max(seconds, self.timeout)
                parts = [_in_time(part, deadline) for part in response.iter_bytes()]
            finally:
                response.close()
        return self._read(operation, response, b"".join(parts))

    @asynccontextmanager
    async def own_connection(self) -> AsyncIterator[Callable[..., Awaitable[bytes]]]:
        """Gives an async `post` for long polls. It needs no thread, and cancelling it hangs up."""

        async def post(operation: str, body: bytes, seconds: float) -> bytes:
            with self._translated():
                response = await pool.handle_async_request(self._request(operation, body, seconds))
                try:
                    deadline = time.monotonic() + max(seconds, self.timeout)
                    parts = [_in_time(part, deadline) async for part in response.aiter_bytes()]
                finally:
                    await response.aclose()
            return self._read(operation, response, b"".join(parts))

        async with self._transport(httpx.AsyncClient) as pool:
            yield post

    def close(self) -> None:
        if threads := self._threads.pop(os.getpid(), None):
            threads.shutdown(wait=False)
        if pool := self._pools.pop(os.getpid(), None):
            pool.close()

    def _executor(self) -> ThreadPoolExecutor:
        if (threads := self._threads.get(pid := os.getpid())) is None:
            threads = self._threads.setdefault(pid, ThreadPoolExecutor(self._pool_size, "rowq-aio"))
        return threads

    def _transport(self, client: type[httpx.Client | httpx.AsyncClient]) -> Any:
        """To the server, or to the proxy that httpx finds for it in the environment."""
        try:
            return client(**self._options)._transport_for_url(self._url)  # noqa: SLF001
        except (ValueError, ImportError, httpx.InvalidURL):  # Its text may hold a password.
            raise InvalidInput(
                "HTTPS_PROXY, HTTP_PROXY, ALL_PROXY or NO_PROXY cannot be used. A proxy looks like "
                "http://host:3128. For a socks5:// one, `pip install 'httpx[socks]'`."
            ) from None

    @cached_property
    def _options(self) -> dict[str, Any]:
        # With no limit on connections, a heartbeat never waits for one.
        limits = httpx.Limits(max_keepalive_connections=32, keepalive_expiry=_IDLE_SECONDS)
        if self._url.scheme == "http":  # A proxy would see the token. No certificate is needed.
            return {"limits": limits, "verify": False, "trust_env": False}
        return {"limits": limits, "verify": httpx.create_ssl_context()}

    def _request(self, operation: str, body: Body, seconds: float) -> httpx.Request:
        timeouts = httpx.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS)).as_dict()
        url = f"{self}{PATH}{operation}"
        return httpx.Request(
            "POST", url, headers=self._headers, content=body, extensions={"timeout": timeouts}
        )

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            if _is_untrusted(error):
                raise errors.DatabaseError(
                    f"{self} cannot be trusted: {error}. If its certificate is from your own "
                    "authority, name that authority's file in SSL_CERT_FILE."
                ) from None
            raise NotSent(f"{self} cannot be reached: {_reason(error)}.") from None
        except httpx.RequestError as error:
            raise AnswerLost(f"{self} did not answer: {_reason(error)}.") from None

    def _read(self, operation: str, response: httpx.Response, body: bytes) -> bytes:
        status, is_rowq = response.status_code, OPERATION_HEADER in response.headers
        self._has_answered |= is_rowq
        if status == 200 and is_rowq:
            return body
        try:
            problem = msgspec.json.decode(body, type=_Problem)
        except (msgspec.MsgspecError, ValueError):
            raise self._foreign_error(response) from None
        if status in (404, 405) and not is_rowq:
            raise errors.SchemaError(
                f"{self} has no route {PATH}{operation}. Run the same release of rowq on the "
                "server and here, and check the URL's path."
            )
        if problem.code in _ERRORS:
            raise _ERRORS[problem.code](problem.detail)
        if not is_rowq and (status == 429 or status >= 500):  # A gateway's JSON can look alike.
            raise self._foreign_error(response)
        if status == 401:
            problem.detail = f"Give one of its tokens, as token= or in {_TOKEN_VARIABLE}."
        verb = "refused" if status < 500 else "failed at"
        raise errors.DatabaseError(f"{self} {verb} the request ({problem.code}). {problem.detail}")

    def _foreign_error(self, response: httpx.Response) -> errors.RowqError:
        """The answer is not rowq's, but a proxy's or another program's."""
        said = f"{self} answered {(status := response.status_code)}"
        if status == 429:
            return NotSent(f"{said}: too many requests.")
        if status >= 500:
            return AnswerLost(f"{said}, as a proxy does when the server behind it is away.")
        if status == 413:
            return errors.TooLarge(f"{said}: a proxy allows less than this request's size.")
        if 300 <= status < 400:
            target = brief(response.headers.get("location", ""))
            return errors.DatabaseError(
                f"{said}, a redirect to {target}. The token follows no redirect: use the final URL."
            )
        return errors.DatabaseError(f"{said}, and not as rowq does. Check the URL and its path.")


def encode(request: object) -> bytes:
    try:
        return msgspec.msgpack.encode(request)
    except UnicodeError:
        raise InvalidInput("Text with a lone surrogate cannot be sent to a server.") from None
    except (OverflowError, TypeError) as error:
        raise InvalidInput(f"This cannot be sent to a server: {error}.") from None


def _checked_url(text: str) -> httpx.URL:
    """No error quotes it, since a mistaken one may hold a secret."""
    try:
        url = httpx.URL(text.strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if not url.host or (url.port or 0) > 65_535:
        raise InvalidInput("The server's URL must be one such as https://queue.example.com/rowq.")
    if url.userinfo or "?" in text or "#" in text:
        raise InvalidInput(
            f"A server's URL takes no password or query. Use token= or {_TOKEN_VARIABLE}."
        )
    return url


def _checked_token(token: object) -> str | None:
    token = os.environ.get(_TOKEN_VARIABLE, "") if token is None else token
    if not isinstance(token, str) or not re.fullmatch(r"\s*[!-~]*\s*", token):
        raise InvalidInput("A token is printable ASCII without spaces.")
    return token.strip()  # One that was read from a file ends with a newline.


def _in_time(part: bytes, deadline: float) -> bytes:
    if time.monotonic() > deadline:
        raise httpx.ReadTimeout("its answer came too slowly")
    return part


def _is_untrusted(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def _reason(error: Exception) -> str:
    return str(error).rstrip(".") or type(error).__name__
