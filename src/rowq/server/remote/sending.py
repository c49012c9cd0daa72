"""Sends for a remote broker.

A client sends drafts as it has checked and encoded them. None is stored as it came: each is turned
back into the arguments of a send, and prepared here.
"""

import tempfile
from collections.abc import Iterator
from datetime import timedelta
from itertools import chain
from typing import IO, Any

import msgspec
from msgspec.structs import replace
from starlette.concurrency import run_in_threadpool

from rowq.client.broker import handle_of
from rowq.client.calls import Address
from rowq.client.queue import address_of
from rowq.client.remote.protocol import SaveScheduleRequest
from rowq.client.sending import CHUNK_LENGTH, Sent, send_all, send_prepared
from rowq.client.topic import publish_prepared
from rowq.model.cron import define
from rowq.model.draft import Draft, Prepared, Successor, check_destination, prepare
from rowq.model.errors import InvalidInput, TooLarge
from rowq.model.figures import ScheduleInfo
from rowq.model.flow import run, run_async
from rowq.model.payload import Verbatim, build, read_json
from rowq.model.time import to_optional_moment
from rowq.server.api.messages import read_payload
from rowq.server.remote.endpoint import RemoteOperation, decode, misfit
from rowq.server.service import BaseCall

MAX_UPLOAD_BYTES = 1024**3

_IN_MEMORY_BYTES = 8 * 1024 * 1024
_MAX_CHUNK_BYTES = 64 * 1024 * 1024
_REWRITTEN = ("payload", "headers", "delay", "ttl", "key_window")  # Equal in value, if not in form.


async def send(call: BaseCall, given: list[Any]) -> Sent:
    draft = _read(call, given)
    return await run_async(send_prepared(_destination(call, draft), draft, None))


async def publish(call: BaseCall, given: list[Any]) -> dict[str, Sent]:
    draft = _read(call, given)
    call.access.topic(draft.queue)
    sent = await run_async(publish_prepared(handle_of(call.broker), draft, None))
    return call.access.by_queue(sent)


async def save_schedule(call: BaseCall, given: SaveScheduleRequest) -> ScheduleInfo:
    _destination(call, draft := _read(call, given.draft))
    definition = define(given.name, given.cron, given.tz, draft, given.overlap)
    return await run_async(call.access.schedules.save(given.name, definition))


def _destination(call: BaseCall, draft: Prepared) -> Address:
    return address_of(call.access.queue(check_destination(draft.queue)))


async def send_many(call: BaseCall) -> tuple[int, int]:
    """The upload is whole before the transaction begins, so a slow client holds no lock."""
    with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as upload:
        async for part in call.request.stream():
            if upload.tell() + len(part) > MAX_UPLOAD_BYTES:
                raise TooLarge(
                    f"A server takes {MAX_UPLOAD_BYTES:,} bytes in one send_many. Send less at a "
                    "time, or use the database's URL."
                )
            upload.write(part)
        upload.seek(0)
        return await run_in_threadpool(_send_all, call, upload)


def _send_all(call: BaseCall, upload: IO[bytes]) -> tuple[int, int]:
    """How many were new, and how many were written."""
    items = (_read(call, fields) for chunk in _chunks(upload) for fields in chunk)
    if (first := next(items, None)) is None:
        return 0, 0

    def drafts() -> Iterator[Prepared]:
        for draft in chain([first], items):
            if draft.queue != first.queue:
                raise misfit("its drafts are for several queues")
            yield draft

    written = [0]
    new = run(send_all(_destination(call, first), drafts(), None, written.append))
    return new, written[-1]


def _chunks(upload: IO[bytes]) -> Iterator[list[list[Any]]]:
    while header := upload.read(CHUNK_LENGTH.size):
        if len(header) < CHUNK_LENGTH.size or CHUNK_LENGTH.unpack(header)[0] > _MAX_CHUNK_BYTES:
            raise misfit("it is not a series of chunks")
        yield decode(upload.read(CHUNK_LENGTH.unpack(header)[0]), list[list[Any]])


def _read(call: BaseCall, fields: list[Any]) -> Prepared:
    """It must come out just as the client sent it."""
    try:
        given = msgspec.convert(fields, Prepared)
        draft = _as_draft(given)
    except InvalidInput:
        raise
    except (msgspec.MsgspecError, ValueError, OverflowError) as error:
        raise misfit(error) from None
    again = prepare(draft, given.queue)
    same = replace(given, **{name: getattr(again, name) for name in _REWRITTEN})
    if same != again or len(fields) > len(Prepared.__struct_fields__):
        raise misfit("a draft has something that no send option gives")
    call.access.check_draft(draft)
    return again


def _as_draft(given: Prepared) -> Draft:
    text = msgspec.Raw(given.payload.encode())
    return Successor(
        Verbatim(msgspec.json.decode(text, type=str))
        if given.encoding == "text"
        else read_payload(text, given.encoding),
        kind=given.kind,
        key=given.dedupe_key,
        on_duplicate="replace" if given.replaces else "ignore",
        delay=_duration(given.delay or None),
        at=to_optional_moment(given.at),
        priority=given.priority,
        group=given.group_key,
        headers=None if given.headers is None else build(read_json, given.headers),
        max_attempts=given.max_attempts,
        ttl=_duration(given.ttl),
        reply_to=given.reply_to,
        key_window=_duration(given.key_window),
        tenant=given.tenant,
        follows=given.follows,
        is_workflow=given.workflow_state is not None,
    )


def _duration(micros: int | None) -> timedelta | None:
    return None if micros is None else timedelta(microseconds=micros)


OPERATIONS = {
    "send": RemoteOperation("send", list[Any], send, checks_reach=True),
    "publish": RemoteOperation("send", list[Any], publish, checks_reach=True),
    "save_schedule": RemoteOperation(
        "admin", SaveScheduleRequest, save_schedule, checks_reach=True
    ),
    "send_many": RemoteOperation("send", None, send_many, checks_reach=True),
}
