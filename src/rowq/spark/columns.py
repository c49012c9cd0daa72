"""A message's fields as Spark columns, and pages of them as Arrow batches."""

import re

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json
from pyspark.sql.types import StringType, StructType

from rowq.model.errors import InvalidInput
from rowq.model.limits import brief
from rowq.spark.options import Options
from rowq.spark.typed import RESCUED, PayloadReader, Typing
from rowq.spark.versions import arrow_schema
from rowq.store.table import Records

Converted = tuple[list[pa.RecordBatch], dict[int, str]]  # With the reason for each misfit, by id.

_FIRST = {
    "id": "BIGINT",
    **dict.fromkeys(("queue", "state", "kind", "payload", "encoding", "headers"), "STRING"),
    **dict.fromkeys(("key", "group", "reply_to", "moved_from", "last_error"), "STRING"),
    **dict.fromkeys(("priority", "attempts", "max_attempts", "crashes"), "INT"),
    **dict.fromkeys(("sent_at", "due_at", "expires_at"), "TIMESTAMP"),
    **dict.fromkeys(("first_due_at", "first_attempt_at", "last_attempt_at"), "TIMESTAMP"),
}
_ENDED = {"finished_at": "TIMESTAMP", "result": "STRING", "history_id": "BIGINT"}
_ADDED = {"tenant": "STRING"}  # A new column goes last, so that no column of an export moves.
_LIVE = _FIRST | _ADDED
HISTORY = _FIRST | _ENDED | _ADDED | {"run_micros": "BIGINT"}
MESSAGE_COLUMNS = tuple(_LIVE)
_STORED_AS = {"key": "dedupe_key", "group": "group_key"}
_ZONE = r"(Z|[+-]\d\d:\d\d)"
_TIME = rf"^[1-8]\d{{3}}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d{{1,6}})?{_ZONE}?)?$"
# Arrow takes text for a decimal, always with a point, and rounds a long number to a double.
_THOUSANDS_OR_FRACTION = re.compile(rb'"[-+]?\d{1,3}\.\d{3}["eE]')
_LONG_NUMBER = re.compile(rb"\d[\d.]{15}")


def ddl(options: Options) -> str:
    known = HISTORY if options.reads_history else _LIVE
    chosen = dict.fromkeys(options.names("columns") or known)
    if unknown := chosen.keys() - known.keys():
        raise InvalidInput(f"There is no column {brief(min(unknown))}. Use {', '.join(known)}.")
    types = dict(known)
    if (fields := options.text("payloadSchema")) is not None:
        if "payload" not in chosen:
            raise InvalidInput("payloadSchema types the column payload. Add that to columns.")
        types["payload"] = f"STRUCT<{fields}>"
    return ", ".join(f"`{name}` {types[name]}" for name in chosen)


class Batches:
    """Turns pages of `fields` into batches of a schema. Each is in the order of ids."""

    def __init__(self, schema: StructType, typing: Typing | None = None) -> None:
        self._schema, self._typing = arrow_schema(schema), typing or Typing()
        self._payload: StructType | None = None
        self.shown: set[str] = set()  # The decimal marks and date orders that texts have shown.
        stored: dict[str, pa.DataType] = {"id": pa.int64()}
        for column in schema.fields:
            if column.name == "payload" and isinstance(column.dataType, StructType):
                PayloadReader(column.dataType, self._typing, set())  # Before any task starts.
                self._payload = column.dataType
                stored["payload"] = pa.string()
                continue
            if HISTORY.get(column.name) != column.dataType.simpleString().upper():
                raise InvalidInput(
                    f"A message has no column {brief(column.name)} of that type. To type the "
                    "payload's fields, use the option payloadSchema rather than schema()."
                )
            is_text = isinstance(column.dataType, StringType)
            stored[column.name] = pa.string() if is_text else pa.int64()
        self._stored = pa.schema(stored)
        self.fields = [_STORED_AS.get(name, name) for name in stored]

    def convert(self, page: bytearray | Records) -> Converted:
        """A page is CSV under a header line, or rows. Its times are microseconds."""
        table = self._parse(page) if isinstance(page, bytearray) else self._transpose(page)
        table = table.sort_by("id")
        misfits: dict[int, str] = {}
        if self._payload is not None:
            kind = self._schema.field("payload").type
            payloads = _read_plain(table["payload"], kind, self._typing.is_auto)
            if payloads is None:
                reader = PayloadReader(self._payload, self._typing, self.shown)
                values, reasons = reader.read(table["payload"].to_pylist())
                if reasons:
                    misfits = {table["id"][at].as_py(): reason for at, reason in reasons.items()}
                    table = table.filter([at not in reasons for at in range(len(table))])
                payloads = pa.array(values, kind)
            table = table.drop_columns("payload").append_column("payload", payloads)
        return table.select(self._schema.names).cast(self._schema).to_batches(), misfits

    def _parse(self, page: bytearray) -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.py_buffer(page),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=len(page) + 1,
                skip_rows=1,
                column_names=self._stored.names,
            ),
            pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=self._stored,
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )

    def _transpose(self, page: Records) -> pa.Table:
        values = list(zip(*page, strict=True)) or [()] * len(self._stored)
        return pa.table(list(map(pa.array, values, self._stored.types)), schema=self._stored)


class _NotPlain(Exception):
    """The page needs the rules of `typed.py`."""


def _read_plain(texts: pa.ChunkedArray, kind: pa.StructType, is_auto: bool) -> pa.Array | None:
    """Types a page of payloads with Arrow's JSON reader, with no Python object for a value.

    Each must have just the schema's fields, of their columns' own JSON types. At anything else it
    gives up, and `typed.py`, which has the rules, reads the page.
    """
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
