"""One request: its parameters, its batch entries, and the queues that its URLs and ARNs name.

SQS keeps some facts about a queue that mean nothing to the core. Their times are microseconds.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar
from urllib.parse import quote, unquote

import msgspec

from rowq.client import queue_admin
from rowq.client.broker import handle_of
from rowq.client.queue import Queue, address_of
from rowq.model.draft import check_destination
from rowq.model.errors import InvalidInput
from rowq.model.flow import run_async
from rowq.model.limits import MAX_PAYLOAD_BYTES
from rowq.model.payload import build
from rowq.model.settings import Description, Settings
from rowq.server.service import Call
from rowq.server.sqs.errors import SqsError, invalid, invalid_value, missing, no_such_queue, shown
from rowq.server.sqs.signature import region_of

T = TypeVar("T")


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


_MOST_ITEMS = 1_000  # Far more than any action has a use for.
_MOST_MARKS = 2 * MAX_PAYLOAD_BYTES
_JSON_NAMES = {str: "a string", int: "an integer", list: "a list", dict: "an object"}


class Params:
    def __init__(self, fields: object, what: str = "The request") -> None:
        self._fields: dict[str, Any] = _of_type(fields, dict, what)

    @classmethod
    def parse(cls, body: bytes) -> Params:
        # Parsed JSON can take 25 times the memory, and no valid request has this many values.
        if len(body) > _MOST_MARKS and sum(map(body.count, b"[]{},")) > _MOST_MARKS:
            raise SqsError("RequestEntityTooLarge", "The request holds too many values.")
        # Unlike msgspec, json lets a lone surrogate through, to be refused by SQS's own error.
        try:
            return cls(build(json.loads, body or b"{}"))
        except (ValueError, RecursionError):
            raise SqsError("SerializationException", "The request is not valid JSON.") from None

    def optional(self, name: str, kind: type[T]) -> T | None:
        value = self._fields.get(name)
        return None if value is None else _of_type(value, kind, name)

    def text(self, name: str) -> str:
        if not (value := self.optional(name, str)):
            raise missing(name)
        return value

    def integer(self, name: str, low: int, high: int) -> int | None:
        value = self.optional(name, int)
        if value is not None and not low <= value <= high:
            raise invalid_value(name, value, f"Must be between {low} and {high}, if provided.")
        return value

    def texts(self, name: str) -> list[str]:
        return [_of_type(item, str, f"Each of {name}") for item in self.optional(name, list) or []]

    def text_map(self, name: str) -> dict[str, str]:
        items = (self.optional(name, dict) or {}).items()
        return {key: _of_type(value, str, f"Each value of {name}") for key, value in items}

    def structures(self, name: str) -> list[Params]:
        return [Params(item, f"Each of {name}") for item in self.optional(name, list) or []]

    def structure_map(self, name: str) -> dict[str, Params]:
        items = (self.optional(name, dict) or {}).items()
        return {key: Params(value, f"Each value of {name}") for key, value in items}


def _of_type(value: Any, kind: type[T], what: str) -> T:
    if type(value) is not kind:
        raise SqsError("SerializationException", f"{shown(what)} must be {_JSON_NAMES[kind]}.")
    if isinstance(value, list | dict) and len(value) > _MOST_ITEMS:
        raise invalid(f"{shown(what)} has more than {_MOST_ITEMS:,} items.")
    return value


Reply = dict[str, Any]


@dataclass(frozen=True)
class SqsQueue:
    """A queue that exists, as it was when the request came."""

    queue: Queue
    described: Description

    @property
    def name(self) -> str:
        return self.queue.name

    @property
    def is_fifo(self) -> bool:
        return is_fifo(self.name)

    @property
    def settings(self) -> Settings:
        return self.described.settings

    @property
    def stored(self) -> Stored:
        return stored_in(self.settings)

    async def revise(self, decide: Callable[[Description], dict[str, Any]]) -> Settings:
        """Change its settings from what they are by then, unless it has been deleted since."""

        def if_it_exists(current: Description | None) -> dict[str, Any]:
            if current is None:
                raise no_such_queue()
            return decide(current)

        return await run_async(queue_admin.revise(address_of(self.queue), if_it_exists))


@dataclass
class SqsCall(Call):
    params: Params
    account_id: str

    def url_of(self, name: str) -> str:
        url, mount = self.request.url, quote(self.request.scope.get("root_path", ""))
        return f"{url.scheme}://{url.netloc}{mount}/{self.account_id}/{quote(name, safe='')}"

    def arn_of(self, name: str) -> str:
        return f"arn:aws:sqs:{region_of(self.request)}:{self.account_id}:{self.access.name(name)}"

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

    async def sources_of(self, dead_letter_queue: str) -> list[str]:
        everything = await run_async(queue_admin.all_settings(handle_of(self.broker)))
        return sorted(
            n for n, found in everything.items() if found.dead_letter == dead_letter_queue
        )


def is_fifo(name: str) -> bool:
    return name.endswith(".fifo")


def split_arn(arn: object) -> tuple[str, str] | None:
    """The account and name in a queue's ARN. Its region is not compared: there is only one."""
    match arn.split(":", 5) if isinstance(arn, str) else None:
        case ["arn", _, "sqs", _, account, name] if name:
            return account, name
    return None


_MOST_ENTRIES = 10
_ID = re.compile(r"[\w-]{1,80}", re.ASCII)


class EntryBatch:
    def __init__(self, params: Params, action: str) -> None:
        entries = params.structures("Entries")
        if not entries:
            raise SqsError(
                "EmptyBatchRequest",
                f"There should be at least one {action}RequestEntry in the request.",
            )
        if len(entries) > _MOST_ENTRIES:
            raise SqsError(
                "TooManyEntriesInBatchRequest",
                f"Maximum number of entries per request are {_MOST_ENTRIES}. "
                f"You have sent {len(entries)}.",
            )
        self._entries: dict[str, Params] = {}
        self._failed: list[Reply] = []
        for entry in entries:
            if not _ID.fullmatch(entry_id := entry.optional("Id", str) or ""):
                raise SqsError(
                    "InvalidBatchEntryId",
                    "A batch entry id can only contain alphanumeric characters, hyphens and "
                    "underscores. It can be at most 80 letters long.",
                )
            if entry_id in self._entries:
                raise SqsError("BatchEntryIdsNotDistinct", f"Id {entry_id} repeated.")
            self._entries[entry_id] = entry

    @property
    def entries(self) -> list[Params]:
        return list(self._entries.values())

    def read(self, read_entry: Callable[[Params], T]) -> dict[str, T]:
        """The entries that can be read, by id. The others have failed."""
        found = {}
        for entry_id, entry in self._entries.items():
            try:
                found[entry_id] = read_entry(entry)
            except SqsError as error:
                self._failed.append(error.as_batch_entry(entry_id))
        return found

    def reply(self, outcomes: Mapping[str, Reply | SqsError]) -> Reply:
        successful, failed = [], list(self._failed)
        for entry_id, outcome in outcomes.items():
            if isinstance(outcome, SqsError):
                failed.append(outcome.as_batch_entry(entry_id))
            else:
                successful.append({"Id": entry_id, **outcome})
        return {"Successful": successful, "Failed": failed}
