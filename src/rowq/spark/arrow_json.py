"""Types a whole page of payloads with Arrow's JSON reader, with no Python object for a value.

It takes only a page in which every payload has just the schema's fields, each of the column's own
JSON type. At anything else it gives up, and `typed.py`, which has the rules, reads the page.
"""

import re

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from rowq.spark.inference import RESCUED

_ZONE = r"(Z|[+-]\d\d:\d\d)"
_TIME = rf"^[1-8]\d{{3}}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d{{1,6}})?{_ZONE}?)?$"
# Arrow takes text for a decimal, always with a point, and rounds a long number to a double.
_THOUSANDS_OR_FRACTION = re.compile(rb'"[-+]?\d{1,3}\.\d{3}["eE]')
_LONG_NUMBER = re.compile(rb"\d[\d.]{15}")


class _NotPlain(Exception):
    pass


def read(texts: pa.ChunkedArray, kind: pa.StructType, is_auto: bool) -> pa.Array | None:
    fields = [field for field in kind if field.name != RESCUED]
    try:
        _require(pc.starts_with(texts, "{"))
        names = str(pa.struct(fields))
        everything = pa.ListArray.from_arrays([0, len(texts)], texts.combine_chunks())
        data = pc.binary_join(everything, "\n")[0].as_buffer()
        if "decimal" in names and _THOUSANDS_OR_FRACTION.search(data):
            return None
        if is_auto and "double" in names and _LONG_NUMBER.search(data):
            return None
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(pa.schema(map(_as_json, fields)), True, "error"),
        )
        columns = {one.name: _typed(table[one.name].combine_chunks(), one) for one in fields}
    except (pa.ArrowException, _NotPlain):
        return None
    is_empty = pa.repeat(True, len(table))
    for column in columns.values():
        is_empty = pc.and_(is_empty, column.is_null())
    if len(table) != len(texts) or pc.any(is_empty).as_py():
        return None
    columns[RESCUED] = pa.nulls(len(table), pa.string())
    return pa.StructArray.from_arrays([columns[name] for name in kind.names], fields=list(kind))


def _as_json(field: pa.Field) -> pa.Field:
    kind, test = field.type, pa.types
    if test.is_struct(kind):
        kind = pa.struct(map(_as_json, kind))
    elif test.is_list(kind):
        kind = pa.list_(_as_json(kind.value_field))
    elif test.is_temporal(kind):
        kind = pa.string()
    elif test.is_map(kind) or test.is_binary(kind) or test.is_float32(kind):
        raise _NotPlain
    return pa.field(field.name, kind)


def _typed(values: pa.Array, field: pa.Field) -> pa.Array:
    kind, test = field.type, pa.types
    if values.null_count and not field.nullable:
        raise _NotPlain
    if test.is_struct(kind):
        parts = list(map(_typed, values.flatten(), kind))
        return pa.StructArray.from_arrays(parts, fields=list(kind), mask=values.is_null())
    if test.is_list(kind):
        items = _typed(values.values, kind.value_field)
        return pa.ListArray.from_arrays(values.offsets, items, kind, mask=values.is_null())
    if test.is_floating(kind):
        _require(pc.is_finite(values))
    elif test.is_decimal(kind):
        values.validate(full=True)  # Each value must fit the precision.
    elif test.is_temporal(kind):
        _require(pc.match_substring_regex(values, _TIME))
        if test.is_timestamp(kind) and not pc.any(pc.match_substring_regex(values, _ZONE)).as_py():
            values = values.cast(pa.timestamp(kind.unit))
    return values.cast(kind)


def _require(holds: pa.Array) -> None:
    if pc.all(holds).as_py() is False:
        raise _NotPlain
