"""Errors as RFC 9457 problem details."""

import logging
from http import HTTPStatus

import msgspec
from starlette.exceptions import HTTPException
from starlette.responses import Response

from rowq.model import errors

logger = logging.getLogger("rowq.server")


class Unauthorized(errors.RowqError):
    """No token, or an unknown one."""


class Forbidden(errors.RowqError):
    """The token's scopes, or the request's origin, do not allow this."""


class ProviderUnavailable(errors.RowqError):
    """The OpenID Connect provider did not answer."""


class Problem(msgspec.Struct):
    """`code` names the cause for programs, and `detail` explains it to people."""

    status: int
    title: str
    code: str
    detail: str


_CAUSES: dict[type[Exception], tuple[int, str]] = {
    errors.TooLarge: (413, "too_large"),
    errors.InvalidInput: (400, "invalid_input"),
    Unauthorized: (401, "unauthorized"),
    Forbidden: (403, "forbidden"),
    errors.NotFound: (404, "not_found"),
    errors.LeaseLost: (409, "lease_lost"),
    ProviderUnavailable: (503, "provider_unavailable"),
    errors.SchemaError: (503, "schema_error"),
    errors.CommitInDoubt: (503, "commit_in_doubt"),
    errors.DatabaseUnavailable: (503, "database_unavailable"),
    errors.DatabaseError: (500, "database_error"),
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def problem_of(error: Exception) -> Problem:
    if isinstance(error, HTTPException):
        status = HTTPStatus(error.status_code)
        detail = "No such route. /openapi.json lists them." if status == 404 else error.detail
        return Problem(status, status.phrase, status.name.lower(), detail)
    for kind, (code, name) in _CAUSES.items():
        if isinstance(error, kind):
            if code >= 500:
                logger.error("A request failed: %s", error)
            return Problem(code, HTTPStatus(code).phrase, name, public_text(error))
    logger.error("A request failed", exc_info=error)
    return Problem(500, "Internal Server Error", "internal_error", "See the server's log.")


def public_text(error: Exception) -> str:
    """An outage's own text says where the database is, which only the log may."""
    if isinstance(error, errors.DatabaseUnavailable):
        return "The database is unavailable. Try again soon. The server's log has the cause."
    if isinstance(error, errors.CommitInDoubt):
        return "The database was lost during COMMIT, so the write may or may not have happened."
    return str(error)


def problem_response(error: Exception) -> Response:
    problem = problem_of(error)
    headers = error.headers if isinstance(error, HTTPException) else _HEADERS.get(problem.status)
    body = msgspec.json.encode(problem)
    return Response(body, problem.status, headers, "application/problem+json")
