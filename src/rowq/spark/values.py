"""Arrow columns as values that JSON can carry without loss, converted a column at a time."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types

from rowq.model.errors import InvalidInput
from rowq.model.limits import MAX_NESTING, MAX_PAYLOAD_BYTES, brief
from rowq.model.payload import encode_json, read_json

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


_OPAQUE = ("variant", "geometry", "geography", "yearmonthinterval")


def payloads(batch: pa.RecordBatch) -> list[bytes]:
    """Each row as a JSON object, checked as `send` checks it."""
    names = {f"f{index}": name for index, name in enumerate(batch.schema.names)}
    columns = [plain(column, name) for column, name in zip(batch, names.values(), strict=True)]
    try:
        rows: Any = map(msgspec.defstruct("Row", names, rename=names, gc=False), *columns)
    except ValueError:  # A Struct, which is quicker to build, takes no name that needs escaping.
        rows = (dict(zip(names.values(), row, strict=True)) for row in zip(*columns, strict=True))
    encoded = list(map(_write_json, rows))
    # Types and depth are checked already, which leaves only these two ways to be refused.
    for text in encoded:
        if len(text) > MAX_PAYLOAD_BYTES or b"\\u0000" in text:
            encode_json(read_json(text), "Payload")
    return encoded


def plain(column: pa.Array, name: str) -> list[Any]:
    kind, test = column.type, pa.types
    if test.is_struct(kind):
        names = [field.name for field in kind]
        fields = map(plain, column.flatten(), names)
        rows = zip(column.is_valid().to_pylist(), *fields, strict=True)
        return [dict(zip(names, row, strict=True)) if valid else None for valid, *row in rows]
    if test.is_map(kind):
        pair = pa.struct([pa.field("key", kind.key_type, False), ("value", kind.item_type)])
        return [
            None if entries is None else {str(entry["key"]): entry["value"] for entry in entries}
            for entries in plain(column.cast(pa.list_(pair)), name)
        ]
    if test.is_list(kind) or test.is_large_list(kind):
        items = iter(plain(column.flatten(), name))
        lengths = pc.list_value_length(column).to_pylist()
        return [None if length is None else list(islice(items, length)) for length in lengths]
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
    elif test.is_decimal(kind):  # As text, which no JSON reader rounds.
        return [None if value is None else f"{value:f}" for value in column.to_pylist()]
    values: list[Any] = column.to_pylist()
    if test.is_binary(kind) or test.is_large_binary(kind) or test.is_temporal(column.type):
        values = msgspec.to_builtins(values)
    return values
