"""Sends one draft or many, all or none."""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping

import msgspec

from rowq.model.draft import Draft, Prepared, prepare
from rowq.model.errors import InvalidInput
from rowq.model.limits import brief
from rowq.store.send import in_chunks, send
from rowq.store.statement import Op, Tx

_IN_MEMORY_BYTES = 8 * 1024 * 1024
_LENGTH = struct.Struct("!I")
_read_chunk = msgspec.msgpack.Decoder(list[Prepared]).decode


def prepare_traced(item: object, queue: str) -> Prepared:
    return prepare(_traced(item, _trace_headers()), queue)


class Spool:
    """Checked drafts, kept on disk once there are many.

    Reading the input first means that a bad item is refused before any write, that a slow source
    holds no lock, and that a deadlocked transaction can be run again.
    """

    def __init__(self, items: Iterable[object], queue: str) -> None:
        import tempfile

        if isinstance(items, str | bytes | Mapping | Draft) or not isinstance(items, Iterable):
            raise InvalidInput(f"send_many takes a list or an iterator, not {brief(items)}.")
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        try:
            for chunk in in_chunks(_prepared(items, queue)):
                encoded = msgspec.msgpack.encode(chunk)
                self._file.write(_LENGTH.pack(len(encoded)) + encoded)
        except BaseException:
            self.close()
            raise

    def send(self, tx: Tx, on_progress: Callable[[int], object] | None) -> Op[int]:
        new = done = 0
        self._file.seek(0)
        while header := self._file.read(_LENGTH.size):
            sent = yield from send(tx, _read_chunk(self._file.read(_LENGTH.unpack(header)[0])))
            new += sum(one.is_new for one in sent)
            done += len(sent)
            if on_progress:
                on_progress(done)
        return new

    def close(self) -> None:
        self._file.close()


def _prepared(items: Iterable[object], queue: str) -> Iterator[Prepared]:
    trace = _trace_headers()
    for index, item in enumerate(items):
        try:
            yield prepare(_traced(item, trace), queue)
        except InvalidInput as error:
            raise type(error)(f"Item {index}: {error}") from None


def _trace_headers() -> dict[str, str]:
    """The current OpenTelemetry trace. An application that traces has imported it already."""
    carrier: dict[str, str] = {}
    trace = sys.modules.get("opentelemetry.trace")
    if trace is not None and trace.get_current_span().get_span_context().is_valid:
        from opentelemetry.propagate import inject

        inject(carrier)
    return carrier


def _traced(item: object, trace: dict[str, str]) -> object:
    if not trace:
        return item
    draft = item if isinstance(item, Draft) else Draft(item)
    if not isinstance(draft.headers, Mapping | None):
        return draft
    return msgspec.structs.replace(draft, headers={**trace, **(draft.headers or {})})
