"""The records of a listed file of any format, with the columns that its folders give them.

A row of Parquet is read with PyArrow and written as the sink writes it. The one difference is that
a DECIMAL is a number, as it is when it comes from CSV.
"""

import itertools
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from typing import IO, Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from rowq.files import ReadOptions, Record, pieces, read_records
from rowq.files.cells import SchemaColumn, exact_number, parse_schema
from rowq.files.csv_records import Columns, as_a_piece, type_cells, typed_columns
from rowq.files.pieces import Piece
from rowq.files.record import refusal
from rowq.files.source import PARQUET
from rowq.model.errors import InvalidInput
from rowq.model.limits import brief
from rowq.model.payload import write_json
from rowq.spark.drafts import plain
from rowq.spark.listing import File

WHOLE = Piece(0, None)

_BATCH_ROWS = 2_000
_BUFFER_BYTES = 1024 * 1024


def cut(file: File, most: int, options: ReadOptions) -> list[Piece]:
    """At most `most` pieces that separate tasks can read."""
    count = min(most, file.size // pieces.SMALLEST_PIECE)
    if count < 2:
        return [WHOLE]
    if is_parquet(file, options):
        cuts = [file.size * number // count for number in range(count)]
    else:
        with file.open() as stream:
            cuts = pieces.cut(stream, file.path, file.size, count, _for_text(file, options)[0])
    return list(map(Piece, cuts, [*cuts[1:], None]))


def is_parquet(file: File, options: ReadOptions) -> bool:
    if options.format is not None:
        return options.format == "parquet"
    with file.open() as stream:
        return file.path.lower().endswith(".parquet") or stream.read(len(PARQUET)) == PARQUET


def records_of(file: File, piece: Piece, options: ReadOptions) -> Iterator[Record]:
    with file.open() as stream:
        if is_parquet(file, options):
            options.check_fit("Parquet")
            untyped = parse_schema(options.schema) if options.schema else []
            as_text = {column.name.casefold() for column in untyped}
            records = _parquet_records(stream, file.size, piece, as_text)
        else:
            own, untyped = _for_text(file, options)
            if piece == WHOLE:
                records = read_records(stream, own, name=file.path)
            else:
                records = pieces.read_piece(stream, file.path, piece, own)
        if (kept := file.kept_rows) is not None:  # It may end at the last deleted row.
            records = (one for one in records if one.line > len(kept) or kept[one.line - 1].as_py())
        if file.columns:
            columns = {
                name: _json_values(pa.array([value]), name)[0]
                for name, value in file.columns.items()
            }
            records = (_with_columns(one, columns) for one in records)
        if untyped and (first := next(records, None)):
            typed = typed_columns(untyped, list(first.payload), first.line, options, ",")
            records = (_typed(one, typed) for one in itertools.chain([first], records))
            records = records if piece == WHOLE else as_a_piece(records, typed)
        yield from records


def _for_text(file: File, options: ReadOptions) -> tuple[ReadOptions, list[SchemaColumn]]:
    """The options without the schema's columns that come from folders, and those columns."""
    columns = parse_schema(options.schema) if options.schema else []
    outside = [one for one in columns if one.name.casefold() in map(str.casefold, file.columns)]
    inside = ", ".join(
        f"`{one.name.replace('`', '``')}` {one.type}({one.precision}, {one.scale})"
        + " NOT NULL" * one.is_required
        for one in columns
        if one not in outside
    )
    return replace(options, schema=inside or None), outside


def _with_columns(record: Record, columns: Mapping[str, Any]) -> Record:
    if not isinstance(record.payload, dict):
        cause = "the record is no object, so it cannot take the column that its folder names."
        raise refusal(record.line, f"{cause} Load that folder itself.")
    for name, value in columns.items():
        record.payload.setdefault(name, value)
    return record


def _typed(record: Record, typed: Columns) -> Record:
    """Reads values that no CSV reader has typed as if they were cells."""
    for name in typed:
        if not isinstance(value := record.payload[name], str | None):
            record.payload[name] = write_json(value)
    type_cells(record.line, record.payload, typed)
    return record


def _parquet_records(
    stream: IO[bytes], size: int, piece: Piece, as_text: Container[str]
) -> Iterator[Record]:
    """A piece has the row groups that would start in it if all rows took as many bytes.

    The columns `as_text`, in lower case, give their numbers as text, which holds any of them.
    """
    try:
        file = pq.ParquetFile(
            stream, coerce_int96_timestamp_unit="us", buffer_size=_BUFFER_BYTES, pre_buffer=False
        )
        names = file.schema_arrow.names
        if len(set(names)) < len(names):
            raise InvalidInput("Two columns have the same name. Rename one.")
        leaves = (file.schema.column(at).physical_type for at in range(len(file.schema)))
        kinds = [_simplified(kind, leaves) for kind in file.schema_arrow.types]
        before = 0
        for group in range(file.num_row_groups):
            at = size * before // (file.metadata.num_rows or 1)
            lines = itertools.count(before + 1)
            before += file.metadata.row_group(group).num_rows
            if not piece.start <= at < (piece.end or size):
                continue
            for batch in file.iter_batches(_BATCH_ROWS, [group], use_threads=False):
                columns = [
                    _json_values(column.cast(kind), name, name.casefold() in as_text)
                    for column, kind, name in zip(batch, kinds, names, strict=True)
                ]
                for row in zip(*columns, strict=True):
                    yield Record(next(lines), dict(zip(names, row, strict=True)))
    except (OSError, pa.ArrowException) as error:
        raise InvalidInput(f"It cannot be read as Parquet: {str(error)[:300]!r}.") from None


def _json_values(column: pa.Array, name: str, as_text: bool = False) -> list[Any]:
    if as_text:
        return plain(
            column.cast(pa.string()) if pa.types.is_floating(column.type) else column, name
        )
    try:
        values = plain(column, name, exact_number)
    except InvalidInput as error:  # NaN or infinity, and the sink's advice is for a DataFrame.
        raise InvalidInput(
            f"{str(error).partition('. ')[0]}. In --schema, DOUBLE makes NaN null and STRING "
            "keeps it as text."
        ) from None
    except ValueError as error:
        raise InvalidInput(f"A DECIMAL in the column {brief(name)} {error}") from None
    is_opaque = isinstance(column.type, pa.BaseExtensionType)  # Such as a UUID, which may be a key.
    return msgspec.to_builtins(values) if is_opaque else values


def _simplified(kind: pa.DataType, leaves: Iterator[str]) -> pa.DataType:
    """The nearest type that Spark has too. `leaves` are the stored types of its plain values."""
    test = pa.types
    if test.is_struct(kind):
        return pa.struct([one.with_type(_simplified(one.type, leaves)) for one in kind])
    if test.is_map(kind):
        return pa.map_(_simplified(kind.key_type, leaves), _simplified(kind.item_type, leaves))
    if test.is_dictionary(kind):
        return _simplified(kind.value_type, leaves)
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name != "arrow.uuid":
        return _simplified(kind.storage_type, leaves)
    if test.is_nested(kind):
        return pa.large_list(_simplified(kind.value_type, leaves))
    if next(leaves) == "INT96":  # How Spark and Hive store a moment, with no word of the zone.
        return pa.timestamp("us", "UTC")
    if test.is_timestamp(kind) and kind.unit != "ns":
        return pa.timestamp("us", kind.tz)
    if test.is_duration(kind):
        return pa.duration("us")
    if test.is_time(kind):
        return pa.string()
    return pa.float32() if test.is_float16(kind) else kind
