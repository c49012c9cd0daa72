"""Turns Spark's rows into payloads and drafts, a column at a time and without loss.

With `layout=messages`, a row's columns are a payload and its send options.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from itertools import islice, repeat
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types
from pyspark.sql.types import StructType

from rowq.model.draft import Draft, Prepared, SendOptions, prepare
from rowq.model.errors import InvalidInput
from rowq.model.limits import MAX_NESTING, MAX_PAYLOAD_BYTES, brief
from rowq.model.payload import (
    Verbatim,
    decode_payload,
    encode_json,
    is_surely_too_large,
    read_json,
    too_large,
)
from rowq.model.time import SECOND, moment_to_micros
from rowq.spark.columns import HISTORY
from rowq.spark.typed import RESCUED

_OPAQUE = ("variant", "geometry", "geography", "yearmonthinterval")
_KNOWN = ("payload", "encoding", "due_at", *SendOptions.__annotations__)
_write_json = msgspec.json.Encoder().encode


def check_writable(kind: types.DataType, name: str = "", depth: int = 0) -> None:
    """Refuse, before any task starts, what no row of this type could be written as."""
    parts: Sequence[tuple[str, types.DataType]]
    match kind:
        case types.StructType():
            parts = [(field.name, field.dataType) for field in kind.fields]
            if twice := [one for one in kind.names if kind.names.count(one) > 1]:
                raise InvalidInput(f"Two columns are named {brief(twice[0])}. Rename one.")
        case types.ArrayType():
            parts = [(name, kind.elementType)]
        case types.MapType() if isinstance(kind.keyType, types.StringType | types.IntegralType):
            parts = [(name, kind.valueType)]
        case types.AtomicType() | types.NullType() if kind.typeName() not in _OPAQUE:
            return
        case _:
            raise InvalidInput(
                f"The column {brief(name)} is {kind.simpleString().upper()}, which has no JSON "
                "form. Cast it to STRING."
            )
    if depth == MAX_NESTING:
        raise InvalidInput(f"The column {brief(name)} is nested deeper than {MAX_NESTING} levels.")
    for part_name, part in parts:
        check_writable(part, part_name, depth + 1)


def payloads(batch: pa.RecordBatch) -> list[bytes]:
    """Each row as a JSON object, checked as `send` checks it."""
    if RESCUED in batch.schema.names:
        rows: Any = _values(batch.to_struct_array(), "payload")
        return [encode_json(row, "Payload").encode() for row in rows]
    names = {f"f{index}": name for index, name in enumerate(batch.schema.names)}
    columns = [plain(column, name) for column, name in zip(batch, names.values(), strict=True)]
    try:
        rows = map(msgspec.defstruct("Row", names, rename=names, gc=False), *columns)
    except ValueError:  # A Struct, which is quicker to build, takes no name that needs escaping.
        rows = (dict(zip(names.values(), row, strict=True)) for row in zip(*columns, strict=True))
    encoded = list(map(_write_json, rows))
    # Types and depth are checked already, which leaves only these two ways to be refused.
    for text in encoded:
        if len(text) > MAX_PAYLOAD_BYTES or b"\\u0000" in text:
            encode_json(read_json(text), "Payload")
    return encoded


def plain(
    column: pa.Array, name: str, decimal: Callable[[Decimal], object] = "{:f}".format
) -> list[Any]:
    """A column's values as JSON has them. By default a decimal is text, which no reader rounds."""
    kind, test = column.type, pa.types
    if test.is_struct(kind):
        names = [field.name for field in kind]
        fields = map(plain, column.flatten(), names, repeat(decimal))
        rows = zip(column.is_valid().to_pylist(), *fields, strict=True)
        return [dict(zip(names, row, strict=True)) if valid else None for valid, *row in rows]
    if test.is_map(kind):
        pair = pa.struct([pa.field("key", kind.key_type, False), ("value", kind.item_type)])
        return [
            None if entries is None else {str(entry["key"]): entry["value"] for entry in entries}
            for entries in plain(column.cast(pa.list_(pair)), name, decimal)
        ]
    if test.is_list(kind) or test.is_large_list(kind):
        items = iter(plain(column.flatten(), name, decimal))
        lengths = pc.list_value_length(column).to_pylist()
        return [None if length is None else list(islice(items, length)) for length in lengths]
    if test.is_decimal(kind):
        return [None if value is None else decimal(value) for value in column.to_pylist()]
    return _plain_scalars(column, name)


def _plain_scalars(column: pa.Array, name: str) -> list[Any]:
    kind, test = column.type, pa.types
    if test.is_floating(kind):
        if pc.all(pc.is_finite(column)).as_py() is False:
            raise InvalidInput(
                f"The column {brief(name)} holds NaN or infinity, which JSON cannot carry. "
                "Replace it with null, or cast the column to STRING."
            )
        if test.is_float32(kind):  # By way of text, or 0.1 would become 0.10000000149.
            column = column.cast(pa.string()).cast(pa.float64())
    elif test.is_timestamp(kind):
        text = column.cast(pa.timestamp(kind.unit)).cast(pa.string())
        zone = "Z" if kind.tz else ""
        column = pc.binary_join_element_wise(pc.replace_substring(text, " ", "T"), zone, "")
    elif test.is_date(kind):
        column = column.cast(pa.string())
    values: list[Any] = column.to_pylist()
    if test.is_binary(kind) or test.is_large_binary(kind) or test.is_temporal(column.type):
        values = msgspec.to_builtins(values)
    return values


def check_columns(schema: StructType) -> None:
    """A message's other columns are ignored, so that what was read can be written as it is."""
    if "payload" not in schema.names:
        raise InvalidInput("layout=messages needs a column named payload.")
    if unknown := set(schema.names) - {*_KNOWN, *HISTORY}:
        raise InvalidInput(
            f"layout=messages has no column {brief(min(unknown))}. Its columns are "
            f"{', '.join(_KNOWN)}; put your own into payload with struct()."
        )


def drafts(
    batch: pa.RecordBatch, queue: str, keeps_expiry: bool = False, on_duplicate: str | None = None
) -> Iterator[Prepared]:
    wanted = (*_KNOWN, "expires_at") if keeps_expiry else _KNOWN
    columns = {name: _values(batch[name], name) for name in wanted if name in batch.schema.names}
    kind = batch["payload"].type
    is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
    for row in zip(*columns.values(), strict=True):
        given = {name: value for name, value in zip(columns, row, strict=True) if value is not None}
        payload, encoding = given.pop("payload", None), given.pop("encoding", "json")
        if payload is None:
            raise InvalidInput("A row's payload is null. Filter such rows out, or fill them in.")
        if on_duplicate and "key" in given:
            given.setdefault("on_duplicate", on_duplicate)
        due_at = given.pop("due_at", None)
        # A copy of a scheduled message stays scheduled; any other joins the end of its new queue.
        is_ahead = due_at and moment_to_micros(due_at, "due_at") > time.time() * SECOND
        if is_ahead and not given.keys() & {"at", "delay"}:
            given["at"] = due_at
        if expires_at := given.pop("expires_at", None):
            # One that has expired on its way is still sent, and then expires in its new queue.
            left = moment_to_micros(expires_at, "expires_at") / SECOND - time.time()
            given.setdefault("ttl", max(left, 0.001))
        if isinstance(given.get("headers"), str):
            given["headers"] = _decoded(given["headers"], "json", "headers")
        if is_text:
            yield _from_text(payload, encoding, given, queue)
        else:
            yield prepare(Draft(payload, **given), queue)


def _values(column: pa.Array, name: str) -> list[Any]:
    kind, test = column.type, pa.types
    if name in ("key", "group", "tenant") and test.is_integer(kind):
        column = column.cast(pa.string())
    elif name in ("delay", "ttl", "key_window") and test.is_decimal(kind):
        column = column.cast(pa.float64())  # Spark types the literal 1.5 as a decimal.
    is_bytes = test.is_binary(kind) or test.is_large_binary(kind)
    if name == "payload" and test.is_struct(kind) and RESCUED in kind.names:
        return [fields and _restored(fields) for fields in plain(column, name)]
    if name in ("payload", "headers") and not is_bytes:
        return plain(column, name)
    return list(column.to_pylist())


def _restored(fields: dict[str, Any]) -> Any:
    """A typed payload, with what its schema had left out."""
    if (text := fields.pop(RESCUED)) is None:
        return fields
    rest = _decoded(text, "json", RESCUED)
    return _merged(fields, rest) if isinstance(rest, dict) else rest


def _merged(typed: Any, rest: Any) -> Any:
    if isinstance(typed, dict) and isinstance(rest, dict):
        return typed | {name: _merged(typed.get(name), value) for name, value in rest.items()}
    if isinstance(typed, list) and isinstance(rest, list) and len(typed) == len(rest):
        return list(map(_merged, typed, rest))
    return rest if typed is None else typed


def _from_text(text: str, encoding: str, options: dict[str, Any], queue: str) -> Prepared:
    if encoding == "json":
        draft = prepare(Draft(Verbatim(text), **options), queue)
        if draft.encoding == "json":
            return draft
    elif encoding not in ("text", "bytes"):
        raise InvalidInput(f"encoding is json, text or bytes, not {brief(encoding)}.")
    # JSON that cannot be kept as it was spelt is written afresh, or refused with the reason.
    value = _decoded(text, encoding, "payload")
    return prepare(Draft(Verbatim(value) if encoding == "text" else value, **options), queue)


def _decoded(text: str, encoding: str, column: str) -> Any:
    if encoding == "json" and is_surely_too_large(text):
        raise too_large(f"A value of the column {column}")
    try:
        return read_json(text) if encoding == "json" else decode_payload(text, encoding)
    except (msgspec.MsgspecError, ValueError, TypeError, RecursionError) as error:
        raise InvalidInput(
            f"The column {column} holds {brief(text)}, which is not valid JSON: {error}. "
            "Make it with to_json(), or pass a struct."
        ) from None
