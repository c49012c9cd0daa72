"""A message's fields as Spark columns, and pages of them as Arrow batches."""

import pyarrow as pa
import pyarrow.csv
from pyspark.sql.types import StringType, StructType

from rowq.model.errors import InvalidInput
from rowq.model.limits import brief
from rowq.pipeline.bulk_reads import Page
from rowq.spark import arrow_json
from rowq.spark.options import Options
from rowq.spark.typed import PayloadReader, Typing
from rowq.spark.versions import arrow_schema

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
        self._payloads: PayloadReader | None = None
        self.shown: set[str] = set()  # The decimal marks and date orders that texts have shown.
        stored: dict[str, pa.DataType] = {"id": pa.int64()}
        for column in schema.fields:
            if column.name == "payload" and isinstance(column.dataType, StructType):
                self._payloads = PayloadReader(column.dataType, self._typing, self.shown)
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

    def convert(self, page: Page) -> tuple[list[pa.RecordBatch], dict[int, str]]:
        """The page's rows, and by id the reason for each that payloadSchema leaves out."""
        table = self._parse(page) if isinstance(page, bytearray) else self._transpose(page)
        table = table.sort_by("id")
        misfits: dict[int, str] = {}
        if self._payloads is not None:
            kind = self._schema.field("payload").type
            payloads = arrow_json.read(table["payload"], kind, self._typing.is_auto)
            if payloads is None:
                values, reasons = self._payloads.read(table["payload"].to_pylist())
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

    def _transpose(self, page: Page) -> pa.Table:
        values = list(zip(*page, strict=True)) or [()] * len(self._stored)
        return pa.table(list(map(pa.array, values, self._stored.types)), schema=self._stored)
