"""One request: its parameters and batch entries, the queues that it names, and SQS's errors."""

import json
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar
from urllib.parse import quote, unquote

import msgspec

from rowq.client import queue_admin
from rowq.client.queue import Queue, address_of
from rowq.model.draft import check_destination
from rowq.model.errors import InvalidInput
from rowq.model.flow import run_async
from rowq.model.limits import MAX_PAYLOAD_BYTES
from rowq.model.payload import build
from rowq.model.settings import Description, Settings
from rowq.server.service import Call
from rowq.store.queues import all_settings

T = TypeVar("T")
Reply = dict[str, Any]

_MOST_ENTRIES = 10
_MOST_ITEMS = 1_000  # Far more than any action has a use for.
_MOST_MARKS = 2 * MAX_PAYLOAD_BYTES
_ID = re.compile(r"[\w-]{1,80}", re.ASCII)
_OLD = "AWS.SimpleQueueService."
_CODED_AS_OLD = (
    *("BatchEntryIdsNotDistinct", "BatchRequestTooLong", "EmptyBatchRequest"),
    *("InvalidBatchEntryId", "MessageNotInflight", "PurgeQueueInProgress"),
    *("TooManyEntriesInBatchRequest", "UnsupportedOperation"),
)
_LEGACY_CODES = {shape: _OLD + shape for shape in _CODED_AS_OLD} | {
    "QueueDoesNotExist": _OLD + "NonExistentQueue",
    "QueueNameExists": "QueueAlreadyExists",
    "InvalidParameterValueException": "InvalidParameterValue",
    "MissingRequiredParameterException": "MissingParameter",
    "UnknownOperationException": "InvalidAction",
    "SerializationException": "MalformedInput",
    "AccessDeniedException": "AccessDenied",
    "IncompleteSignatureException": "IncompleteSignature",
    "InvalidSignatureException": "SignatureDoesNotMatch",
    "MissingAuthenticationTokenException": "MissingAuthenticationToken",
}
_STATUSES = {
    "AccessDeniedException": 403,
    "InvalidSignatureException": 403,
    "MissingAuthenticationTokenException": 403,
    "PurgeQueueInProgress": 403,
    "ReceiptHandleIsInvalid": 404,
    "ResourceNotFoundException": 404,
    "RequestEntityTooLarge": 413,
    "InternalFailure": 500,
    "ServiceUnavailable": 503,
}


class SqsError(Exception):
    """An SDK picks its exception class by the shape, and reports the legacy code."""

    def __init__(self, shape: str, message: str) -> None:
        super().__init__(message)
        self.shape, self.code = shape, _LEGACY_CODES.get(shape, shape)
        self.status = _STATUSES.get(shape, 400)


def invalid(message: str) -> SqsError:
    return SqsError("InvalidParameterValueException", message)


def invalid_value(name: str, value: object, reason: str) -> SqsError:
    return invalid(f"Value {shown(value)} for parameter {name} is invalid. Reason: {reason}")


def missing(name: str) -> SqsError:
    message = f"The request must contain the parameter {name}."
    return SqsError("MissingRequiredParameterException", message)


def no_such_queue() -> SqsError:
    return SqsError("QueueDoesNotExist", "The specified queue does not exist.")


def unsupported(what: str, advice: str) -> SqsError:
    return SqsError("UnsupportedOperation", f"rowq does not support {what}. {advice}")


def shown(value: object) -> str:
    """A caller's value, cut so that an error stays small."""
    text = str(value)
    return text if len(text) <= 300 else text[:300] + "…"


class Params:
    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields

    @classmethod
    def parse(cls, body: bytes) -> "Params":
        # Parsed JSON can take 25 times the memory, and no valid request has this many values.
        if len(body) > _MOST_MARKS and sum(map(body.count, b"[]{},")) > _MOST_MARKS:
            raise SqsError("RequestEntityTooLarge", "The request holds too many values.")
        # Unlike msgspec, json lets a lone surrogate through, to be refused by SQS's own error.
        try:
            return cls(msgspec.convert(build(json.loads, body or b"{}"), dict))
        except (ValueError, RecursionError, msgspec.MsgspecError):
            raise SqsError("SerializationException", "The request is not a JSON object.") from None

    def optional(self, name: str, kind: type[T]) -> T | None:
        if isinstance(value := self._fields.get(name), list | dict) and len(value) > _MOST_ITEMS:
            raise invalid(f"{name} has more than {_MOST_ITEMS:,} items.")
        try:
            return None if value is None else msgspec.convert(value, kind)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise SqsError("SerializationException", f"{name}: {error}.") from None

    def get(self, name: str, kind: type[T]) -> T:
        """One that is missing is empty."""
        return self.optional(name, kind) or kind()

    def text(self, name: str) -> str:
        if not (value := self.optional(name, str)):
            raise missing(name)
        return value

    def integer(self, name: str, low: int, high: int) -> int | None:
        value = self.optional(name, int)
        if value is not None and not low <= value <= high:
            raise invalid_value(name, value, f"Must be between {low} and {high}, if provided.")
        return value


class MoveTask(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    status: Literal["RUNNING", "COMPLETED", "CANCELLING", "CANCELLED", "FAILED"]
    started_at: int
    seen_at: int
    to_move: int
    destination: str | None = None
    rate: int | None = None
    moved: int = 0
    failure: str | None = None


class Stored(msgspec.Struct, frozen=True, omit_defaults=True):
    """What SQS keeps about a queue that means nothing to the core. Times are microseconds."""

    attributes: dict[str, str] = {}
    modified_at: int | None = None  # None until SQS creates or changes the queue; 0 when new.
    purged_at: int | None = None
    move_tasks: list[MoveTask] = []  # The newest first.


def stored_in(settings: Settings) -> Stored:
    return msgspec.convert(settings.sqs, Stored)


def storing(settings: Settings, **fields: Any) -> dict[str, Any]:
    """The change to the settings that replaces some fields of what is stored."""
    stored = msgspec.structs.replace(stored_in(settings), **fields)
    return {"sqs": msgspec.to_builtins(stored)}


class SqsQueue:
    """A queue that exists, as it was when the request came."""

    def __init__(self, queue: Queue, described: Description) -> None:
        self.queue, self.name, self.is_fifo = queue, queue.name, is_fifo(queue.name)
        self.described, self.settings = described, described.settings
        self.stored = stored_in(self.settings)

    async def revise(self, decide: Callable[[Description], dict[str, Any]]) -> Settings:
        """Change its settings from what they are by then, unless it has been deleted since."""

        def if_it_exists(current: Description | None) -> dict[str, Any]:
            if current is None:
                raise no_such_queue()
            return decide(current)

        return await run_async(queue_admin.revise(address_of(self.queue), if_it_exists))


@dataclass
class SqsCall(Call):
    action: str
    params: Params
    account_id: str
    region: str

    def url_of(self, name: str) -> str:
        url, mount = self.request.url, quote(self.request.scope.get("root_path", ""))
        return f"{url.scheme}://{url.netloc}{mount}/{self.account_id}/{quote(name, safe='')}"

    def arn_of(self, name: str) -> str:
        return f"arn:aws:sqs:{self.region}:{self.account_id}:{self.access.name(name)}"

    async def queue(self) -> SqsQueue:
        """The one that QueueUrl names. Any host will do, and so will a bare name, as on AWS."""
        *before, name = self.params.text("QueueUrl").rstrip("/").split("/")
        found = await self.named(unquote(name)) if before[-1:] in ([], [self.account_id]) else None
        if found is None:
            raise no_such_queue()
        return found

    async def queue_to_change(self) -> SqsQueue:
        await self.access.check_verified((target := await self.queue()).name)
        return target

    async def at_arn(self, arn: str) -> SqsQueue | None:
        parts = split_arn(arn)
        return await self.named(parts[1]) if parts and parts[0] == self.account_id else None

    async def named(self, name: str) -> SqsQueue | None:
        try:
            queue = self.access.queue(check_destination(name))
        except InvalidInput:
            return None
        described = await run_async(queue_admin.describe(address_of(queue)))
        return None if described is None else SqsQueue(queue, described)

    async def sources_of(self, dead_letter: str) -> list[str]:
        everything = await self.service.read(all_settings)
        return sorted(name for name, one in everything.items() if one.dead_letter == dead_letter)

    def entries(self) -> dict[str, Params]:
        """A batch's, by their ids."""
        if not (entries := self.params.get("Entries", list[dict[str, Any]])):
            reason = f"There should be at least one {self.action}RequestEntry in the request."
            raise SqsError("EmptyBatchRequest", reason)
        if len(entries) > _MOST_ENTRIES:
            raise SqsError(
                "TooManyEntriesInBatchRequest",
                f"Maximum number of entries per request are {_MOST_ENTRIES}. "
                f"You have sent {len(entries)}.",
            )
        by_id: dict[str, Params] = {}
        for entry in map(Params, entries):
            if not _ID.fullmatch(entry_id := entry.get("Id", str)):
                raise SqsError(
                    "InvalidBatchEntryId",
                    "A batch entry id can only contain alphanumeric characters, hyphens and "
                    "underscores. It can be at most 80 letters long.",
                )
            if entry_id in by_id:
                raise SqsError("BatchEntryIdsNotDistinct", f"Id {entry_id} repeated.")
            by_id[entry_id] = entry
        return by_id

    async def for_each(
        self,
        read: Callable[[Params], T],
        act: Callable[[list[T]], Awaitable[Sequence[Reply | SqsError]]],
    ) -> Reply:
        """Acts on the request itself, or else on those entries of its batch that can be read."""
        if not self.action.endswith("Batch"):
            [outcome] = await act([read(self.params)])
            if isinstance(outcome, SqsError):
                raise outcome
            return outcome
        found, outcomes = {}, dict[str, Reply | SqsError]()
        for entry_id, entry in self.entries().items():
            try:
                found[entry_id] = read(entry)
            except SqsError as error:
                outcomes[entry_id] = error
        outcomes |= zip(found, await act(list(found.values())), strict=True)
        failed = [
            {"Id": entry_id, "SenderFault": True, "Code": one.code, "Message": str(one)}
            for entry_id, one in outcomes.items()
            if isinstance(one, SqsError)
        ]
        done = [{"Id": id_, **one} for id_, one in outcomes.items() if isinstance(one, dict)]
        return {"Successful": done, "Failed": failed}


def is_fifo(name: str) -> bool:
    return name.endswith(".fifo")


def split_arn(arn: object) -> tuple[str, str] | None:
    """The account and name in a queue's ARN. Its region is not compared: there is only one."""
    match arn.split(":", 5) if isinstance(arn, str) else None:
        case ["arn", _, "sqs", _, account, name] if name:
            return account, name
    return None
