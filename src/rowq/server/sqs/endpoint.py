"""The ASGI application: from a signed request to an action, and from any failure to SQS's."""

import json
import uuid
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, NamedTuple

from starlette import types as asgi
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from rowq.model.errors import DatabaseUnavailable, InvalidInput, SchemaError, TooLarge
from rowq.server.access import Access
from rowq.server.problems import Forbidden, logger
from rowq.server.service import Service, read_body
from rowq.server.sqs import move_tasks, queues, receiving, sending
from rowq.server.sqs.call import Params, Reply, SqsCall
from rowq.server.sqs.errors import SqsError, invalid, shown, unsupported
from rowq.server.sqs.signature import Signature
from rowq.server.tokens import ANYONE, Scope


class SqsAction(NamedTuple):
    perform: Callable[[SqsCall], Coroutine[Any, Any, Reply]]
    scopes: tuple[Scope, ...]
    # Opens it to limited tokens: it gets every queue from the Call's methods, or `call.access`.
    checks_reach: bool = False


_checked = partial(SqsAction, checks_reach=True)


# Clients find their queue, and read its attributes, before they send or receive.
_ANY: tuple[Scope, ...] = ("send", "work", "read")

ACTIONS = {
    "SendMessage": _checked(sending.send_message, ("send",)),
    "SendMessageBatch": _checked(sending.send_message_batch, ("send",)),
    "ReceiveMessage": _checked(receiving.receive_message, ("work",)),
    "DeleteMessage": _checked(receiving.delete_message, ("work",)),
    "DeleteMessageBatch": _checked(receiving.delete_message_batch, ("work",)),
    "ChangeMessageVisibility": _checked(receiving.change_message_visibility, ("work",)),
    "ChangeMessageVisibilityBatch": _checked(receiving.change_message_visibility_batch, ("work",)),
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


# Some SDKs write even `<` as a six-byte escape, and a message can be a mebibyte of those.
_MAX_BODY_BYTES = 7 * 1024 * 1024


class SqsEndpoint:
    def __init__(self, service: Service, account_id: str) -> None:
        self._service = service
        self._tokens = service.tokens
        self._account_id = account_id

    async def __call__(self, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        try:
            response = _response(await self._answer(Request(scope, receive)))
        except ClientDisconnect:
            return
        except Exception as error:
            failure = _as_sqs_error(error)
            response = _response(failure.body, failure.status, failure.headers)
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Reply:
        _, action = _action_of(request)
        signature = Signature(request) if self._tokens else None
        try:
            body = await read_body(request, _MAX_BODY_BYTES)
        except TooLarge as error:
            raise SqsError("RequestEntityTooLarge", str(error)) from None
        token = signature.signer(body, self._tokens) if signature else ANYONE
        access = Access(self._service.broker, token)
        access.admit(*action.scopes, checks_reach=action.checks_reach)
        return await action.perform(
            SqsCall(self._service, request, access, Params.parse(body), self._account_id)
        )


def _action_of(request: Request) -> tuple[str, SqsAction]:
    if request.method != "POST" or (target := request.headers.get("x-amz-target")) is None:
        raise unsupported("SQS's query protocol", "Use an SDK recent enough to speak JSON.")
    service, _, name = target.partition(".")
    if service != "AmazonSQS" or name not in ACTIONS:
        message = f"The action {shown(target)} is not valid for this endpoint."
        raise SqsError("UnknownOperationException", message)
    return name, ACTIONS[name]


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


def _response(body: Reply, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    headers = {"x-amzn-requestid": str(uuid.uuid4()), **(headers or {})}
    text = json.dumps(body, separators=(",", ":"))
    return Response(text, status, headers, "application/x-amz-json-1.0")
