"""Amazon SQS's JSON protocol, translated onto the client. docs/sqs.md lists the differences.

A request is signed with AWS Signature Version 4. Its secret access key is a token, and the key's id
is free.
"""

import hashlib
import hmac
import json
import re
import uuid
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple
from urllib.parse import parse_qsl, quote

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from rowq.model.errors import DatabaseUnavailable, InvalidInput, SchemaError, TooLarge
from rowq.server.access import Access
from rowq.server.problems import Forbidden, logger
from rowq.server.service import Service, read_body
from rowq.server.sqs import move_tasks, queues, receiving, sending
from rowq.server.sqs.call import Params, Reply, SqsCall, SqsError, invalid, shown, unsupported
from rowq.server.tokens import ANYONE, Scope, Token, Tokens

# Some SDKs write even `<` as a six-byte escape, and a message can be a mebibyte of those.
_MAX_BODY_BYTES = 7 * 1024 * 1024
_ALGORITHM = "AWS4-HMAC-SHA256"
_AUTHORIZATION = re.compile(
    _ALGORITHM + r" +Credential=[^, ]*/(?P<scope>\d{8}/(?P<region>[\w-]{1,64})/[\w-]+/aws4_request)"
    r", *SignedHeaders=(?P<headers>[\w;.-]+), *Signature=(?P<signature>[0-9a-f]{64})",
    re.ASCII,
)
# With the target unsigned, whoever saw a request could replay its body as another action.
_MUST_BE_SIGNED = {"host", "x-amz-target"}
_SKEW = timedelta(minutes=15)


class SqsAction(NamedTuple):
    perform: Callable[[SqsCall], Awaitable[Reply | None]]
    scopes: tuple[Scope, ...]
    # Opens it to limited tokens: it gets every queue from the Call's methods, or `call.access`.
    checks_reach: bool = False


_checked = partial(SqsAction, checks_reach=True)
# Clients find their queue, and read its attributes, before they send or receive.
_ANY: tuple[Scope, ...] = ("send", "work", "read")

ACTIONS = {
    "SendMessage": _checked(sending.send_message, ("send",)),
    "SendMessageBatch": _checked(sending.send_message, ("send",)),
    "ReceiveMessage": _checked(receiving.receive_message, ("work",)),
    "DeleteMessage": _checked(receiving.delete_message, ("work",)),
    "DeleteMessageBatch": _checked(receiving.delete_message, ("work",)),
    "ChangeMessageVisibility": _checked(receiving.change_message_visibility, ("work",)),
    "ChangeMessageVisibilityBatch": _checked(receiving.change_message_visibility, ("work",)),
    "GetQueueUrl": _checked(queues.get_queue_url, _ANY),
    "ListQueues": _checked(queues.list_queues, _ANY),
    "GetQueueAttributes": _checked(queues.get_queue_attributes, _ANY),
    "ListQueueTags": _checked(queues.list_queue_tags, ("read",)),
    "ListDeadLetterSourceQueues": _checked(queues.list_dead_letter_source_queues, ("read",)),
    "ListMessageMoveTasks": _checked(move_tasks.list_message_move_tasks, ("read",)),
    "CreateQueue": _checked(queues.create_queue, ("admin",)),
    "DeleteQueue": _checked(queues.delete_queue, ("admin",)),
    "PurgeQueue": _checked(queues.purge_queue, ("admin",)),
    "SetQueueAttributes": _checked(queues.set_queue_attributes, ("admin",)),
    "TagQueue": _checked(queues.tag_queue, ("admin",)),
    "UntagQueue": _checked(queues.untag_queue, ("admin",)),
    "StartMessageMoveTask": _checked(move_tasks.start_message_move_task, ("admin",)),
    "CancelMessageMoveTask": _checked(move_tasks.cancel_message_move_task, ("admin",)),
    "AddPermission": _checked(queues.change_permission, ("admin",)),
    "RemovePermission": _checked(queues.change_permission, ("admin",)),
}


def is_for_sqs(request: Request) -> bool:
    scope, headers = request.scope, request.headers
    if "x-amz-target" in headers or headers.get("authorization", "").startswith(_ALGORITHM):
        return True
    path = scope["path"].removeprefix(scope.get("root_path", ""))
    return scope["method"] == "POST" and path in ("", "/")


async def answer(service: Service, account_id: str, request: Request) -> Response:
    headers, status = {"x-amzn-requestid": str(uuid.uuid4())}, 200
    try:
        reply = await _perform(service, account_id, request) or {}
    except ClientDisconnect:
        raise
    except Exception as cause:
        status = (error := _as_sqs_error(cause)).status
        headers["x-amzn-query-error"] = f"{error.code};{'Sender' if status < 500 else 'Receiver'}"
        reply = {"__type": f"com.amazonaws.sqs#{error.shape}", "message": str(error)}
    text = json.dumps(reply, separators=(",", ":"))
    return Response(text, status, headers, "application/x-amz-json-1.0")


async def _perform(service: Service, account_id: str, request: Request) -> Reply | None:
    if request.method != "POST" or (target := request.headers.get("x-amz-target")) is None:
        raise unsupported("SQS's query protocol", "Use an SDK recent enough to speak JSON.")
    prefix, _, name = target.partition(".")
    if prefix != "AmazonSQS" or (action := ACTIONS.get(name)) is None:
        message = f"The action {shown(target)} is not valid for this endpoint."
        raise SqsError("UnknownOperationException", message)
    signed = _AUTHORIZATION.fullmatch(request.headers.get("authorization", ""))
    signature = _checked_signature(request, signed) if service.tokens else None
    try:
        body = await read_body(request, _MAX_BODY_BYTES)
    except TooLarge as error:
        raise SqsError("RequestEntityTooLarge", str(error)) from None
    token = _signer(request, signature, body, service.tokens) if signature else ANYONE
    access, region = Access(service.broker, token), signed["region"] if signed else "us-east-1"
    access.admit(*action.scopes, checks_reach=action.checks_reach)
    call = SqsCall(service, request, access, name, Params.parse(body), account_id, region)
    return await action.perform(call)


def _as_sqs_error(error: Exception) -> SqsError:
    if isinstance(error, SqsError):
        return error
    if isinstance(error, Forbidden):
        return SqsError("AccessDeniedException", str(error))
    if isinstance(error, InvalidInput):
        return invalid(str(error))
    if isinstance(error, DatabaseUnavailable | SchemaError):
        logger.warning("An SQS request failed: %s", error)
        return SqsError("ServiceUnavailable", "The database is unavailable. See the server's log.")
    logger.error("An SQS request failed", exc_info=error)
    return SqsError("InternalFailure", "The request failed. See the server's log.")


def _checked_signature(request: Request, signed: re.Match[str] | None) -> re.Match[str]:
    """All that can be checked without the body is checked before it is read."""
    incomplete, time = "IncompleteSignatureException", request.headers.get("x-amz-date", "")
    if "authorization" not in request.headers:
        reason = "The request is not signed. Use a rowq token as the secret access key."
        raise SqsError("MissingAuthenticationTokenException", reason)
    if signed is None:
        raise SqsError(incomplete, "The Authorization header is not a Signature Version 4.")
    if not _MUST_BE_SIGNED.issubset(signed["headers"].split(";")):
        raise SqsError(incomplete, "The Host and X-Amz-Target headers must be signed.")
    try:
        signed_at = datetime.strptime(time, "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
    except ValueError:
        raise SqsError(incomplete, "X-Amz-Date must be a time such as 20260131T120000Z.") from None
    if abs(datetime.now(UTC) - signed_at) > _SKEW:
        raise _mismatch(f"Signature expired: {time} is over 15 minutes from the server's clock.")
    day, _, service, _ = signed["scope"].split("/")
    if (day, service) != (time[:8], "sqs"):
        raise _mismatch("The credential must be scoped to the request's date and to 'sqs'.")
    return signed


def _signer(request: Request, signed: re.Match[str], body: bytes, tokens: Tokens) -> Token:
    scope, headers = request.scope, request.headers
    pairs = parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True)
    query = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in pairs)
    lines = [  # The standard's canonical request.
        scope["method"],
        quote(scope.get("raw_path") or quote(scope["path"])),  # Encoded twice, by the standard.
        "&".join(f"{name}={value}" for name, value in query),
        *(
            f"{name}:{','.join(' '.join(value.split()) for value in headers.getlist(name))}"
            for name in signed["headers"].split(";")
        ),
        "",
        signed["headers"],
        hashlib.sha256(body).hexdigest(),
    ]
    digest = hashlib.sha256("\n".join(lines).encode("latin-1")).hexdigest()
    text = "\n".join([_ALGORITHM, headers["x-amz-date"], signed["scope"], digest])
    for token in tokens:
        key = b"AWS4" + token.secret.encode()
        for part in (*signed["scope"].split("/"), text):
            key = hmac.digest(key, part.encode(), "sha256")
        if hmac.compare_digest(key.hex(), signed["signature"]):
            return token
    raise _mismatch(
        "The request signature we calculated does not match the signature you provided. "
        "The secret access key must be one of this server's tokens."
    )


def _mismatch(message: str) -> SqsError:
    return SqsError("InvalidSignatureException", message)
