"""Sends one draft or many, all or none."""

import struct
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

import msgspec

from rowq.client.address import Address
from rowq.client.calls import forwardable
from rowq.client.settler import running_job
from rowq.client.ticket import Ticket
from rowq.model.draft import Draft, Prepared, check_destination, prepare
from rowq.model.errors import InvalidInput
from rowq.model.flow import Flow
from rowq.model.limits import brief
from rowq.model.row import Row
from rowq.store.connections.pool import Mode
from rowq.store.dialects.sessions import LONGEST_STALL
from rowq.store.messages.send import Groups, Sent as Sent, in_chunks, send
from rowq.store.statement import Op, Tx

_IN_MEMORY_BYTES = 8 * 1024 * 1024
CHUNK_LENGTH = struct.Struct("!I")
_read_chunk = msgspec.msgpack.Decoder(list[Prepared]).decode


def send_one(address: Address, item: object, conn: Any) -> Flow[Ticket]:
    draft = prepare_traced(item, check_destination(address.queue))
    return Ticket(address.handle, *(yield from send_prepared(address, draft, conn)))


@forwardable
def send_prepared(address: Address, draft: Prepared, conn: Any) -> Flow[Sent]:
    mode = Mode.ONE_WRITE if draft.dedupe_key is None else Mode.WRITE
    [sent] = yield from address.database.transaction(
        lambda tx: send(tx, [draft]), conn=conn, mode=mode, sends=True
    )
    return sent


def prepare_many(items: Iterable[object], address: Address) -> Iterator[Prepared]:
    queue = check_destination(address.queue)
    if isinstance(items, str | bytes | Mapping | Draft) or not isinstance(items, Iterable):
        raise InvalidInput(f"send_many takes a list or an iterator, not {brief(items)}.")
    return prepare_each(items, queue)


def send_all(
    address: Address,
    drafts: Iterable[Prepared],
    conn: Any,
    on_progress: Callable[[int], object] | None,
) -> Flow[int]:
    database = address.database
    with closing(Spool(drafts)) as spool:
        return (
            yield from database.transaction(
                lambda tx: spool.send(tx, on_progress),
                conn=conn,
                sends=True,
                lease=LONGEST_STALL if on_progress else None,  # It runs in the transaction.
            )
        )


class _Sender:
    """Gives drafts what they take from the code that sends them: its trace, and its job's tenant.
    A draft that has the key of that job is marked as the job's successor."""

    def __init__(self) -> None:
        job = running_job.get()
        rows = [attempt.row for attempt in job.in_call] if job else []
        self._tenants = {row.tenant for row in rows}
        self._tokens = {_key(row): row.lease_token for row in rows if row.dedupe_key is not None}
        self._traces: dict[str, dict[str, str]] = {}

    def prepare(self, item: object, queue: str) -> Prepared:
        if not _has_trace(item):
            if queue not in self._traces:
                self._traces[queue] = _trace_headers(queue)
            item = _traced(item, self._traces[queue])
        draft = prepare(item, queue)
        if self._tenants and (not isinstance(item, Draft) or item.tenant is msgspec.UNSET):
            if len(self._tenants) > 1:
                raise InvalidInput(
                    "This batch has several tenants, so say whose message this is: "
                    "tenant=delivery.tenant, or tenant=None."
                )
            [draft.tenant] = self._tenants
        if self._tokens and not draft.key_window:
            draft.follows = self._tokens.get(_key(draft))
        return draft


def _key(message: Row | Prepared) -> tuple[str | None, ...]:
    """Without the queue, since a topic's draft goes to several. The store compares the tokens."""
    return message.tenant, message.kind, message.dedupe_key


def prepare_traced(item: object, queue: str) -> Prepared:
    return _Sender().prepare(item, queue)


def prepare_each(items: Iterable[object], queue: str) -> Iterator[Prepared]:
    sender = _Sender()
    for index, item in enumerate(items):
        try:
            yield sender.prepare(item, queue)
        except InvalidInput as error:
            raise type(error)(f"Item {index}: {error}") from None


def prepare_for_own_queues(drafts: Iterable[Draft], default: str) -> Iterator[Prepared]:
    """Like `prepare_each`, but each draft goes to the queue that it names."""
    sender = _Sender()
    for index, draft in enumerate(drafts):
        try:
            queue = check_destination(default if draft.queue is None else draft.queue)
            yield sender.prepare(draft, queue)
        except InvalidInput as error:
            raise type(error)(f"draft {index}: {error}") from None


class Spool:
    """Checked drafts, kept on disk once there are many.

    Reading the input first means that a bad item is refused before any write, that a slow source
    holds no lock, and that a deadlocked transaction can be run again.
    """

    def __init__(self, drafts: Iterable[Prepared]) -> None:
        import tempfile

        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        try:
            for chunk in in_chunks(drafts):
                encoded = msgspec.msgpack.encode(chunk)
                self._file.write(CHUNK_LENGTH.pack(len(encoded)) + encoded)
        except BaseException:
            self.close()
            raise

    def send(self, tx: Tx, on_progress: Callable[[int], object] | None) -> Op[int]:
        new = done = 0
        groups: Groups = set()
        self._file.seek(0)
        while header := self._file.read(CHUNK_LENGTH.size):
            chunk = _read_chunk(self._file.read(CHUNK_LENGTH.unpack(header)[0]))
            sent = yield from send(tx, chunk, groups)
            new += sum(one.is_new for one in sent)
            done += len(sent)
            if on_progress:
                on_progress(done)
        return new

    def contents(self) -> Iterator[bytes]:
        """Each chunk's length and then its drafts, for a server to send."""
        self._file.seek(0)
        while part := self._file.read(256 * 1024):
            yield part

    def close(self) -> None:
        self._file.close()


def _trace_headers(queue: str) -> dict[str, str]:
    """Names a new producer span. An application that traces has imported OpenTelemetry already."""
    carrier: dict[str, str] = {}
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None:
        return carrier
    attributes = {
        "messaging.system": "rowq",
        "messaging.operation.name": "create",
        "messaging.operation.type": "create",
        "messaging.destination.name": queue,
    }
    span = trace.get_current_span()
    if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        span = trace.get_tracer("rowq").start_span(
            f"create {queue}", kind=trace.SpanKind.PRODUCER, attributes=attributes
        )
        span.end()
    if span.get_span_context().is_valid:
        from opentelemetry.propagate import inject

        inject(carrier, trace.set_span_in_context(span))
    return carrier


def _has_trace(item: object) -> bool:
    headers = item.headers if isinstance(item, Draft) else None
    return isinstance(headers, Mapping) and "traceparent" in headers


def _traced(item: object, trace: dict[str, str]) -> object:
    if not trace:
        return item
    draft = item if isinstance(item, Draft) else Draft(item)
    if not isinstance(draft.headers, Mapping | None):
        return draft
    return msgspec.structs.replace(draft, headers={**trace, **(draft.headers or {})})
