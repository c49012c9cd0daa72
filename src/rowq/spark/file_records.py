"""The records of a listed file of any format, with the columns that its folders give them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from rowq.files import ReadOptions, Record, pieces, read_records
from rowq.files.cells import SchemaColumn, TypedColumn, parse_schema
from rowq.files.csv_records import Columns, column_named, type_cells
from rowq.files.pieces import Piece
from rowq.files.record import refusal
from rowq.files.source import PARQUET
from rowq.model.payload import write_json
from rowq.spark.listing import File
from rowq.spark.parquet import parquet_records

WHOLE = Piece(0, None)


def cut(file: File, most: int, options: ReadOptions) -> list[Piece]:
    """At most `most` pieces that separate tasks can read."""
    count = min(most, file.size // pieces.SMALLEST_PIECE)
    if count < 2:
        return [WHOLE]
    if not is_parquet(file, options):
        return pieces.cut(file.open, file.path, file.size, most, _for_text(file, options)[0])
    cuts = [file.size * number // count for number in range(count)]
    return list(map(Piece, cuts, [*cuts[1:], None]))


def is_parquet(file: File, options: ReadOptions) -> bool:
    if options.format is not None:
        return options.format == "parquet"
    with file.open() as stream:
        return file.path.lower().endswith(".parquet") or stream.read(len(PARQUET)) == PARQUET


def records_of(file: File, piece: Piece, options: ReadOptions, typed: Columns) -> Iterator[Record]:
    """The columns that the schema types are put into `typed`, so that pieces can be compared."""
    with file.open() as stream:
        if is_parquet(file, options):
            options.check_fit("Parquet")
            untyped = parse_schema(options.schema) if options.schema else []
            as_text = {column.name.casefold() for column in untyped}
            records = parquet_records(stream, file.size, piece, as_text)
        else:
            own, untyped = _for_text(file, options)
            if piece == WHOLE:
                records = read_records(stream, own, name=file.path)
            else:
                records = pieces.read_piece(stream, file.path, piece, own, typed)
        if (kept := file.kept_rows) is not None:  # It may end at the last deleted row.
            records = (one for one in records if one.line > len(kept) or kept[one.line - 1].as_py())
        if file.columns:
            records = (_with_columns(one, file) for one in records)
        yield from _typed(records, untyped, options, typed) if untyped else records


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


def _with_columns(record: Record, file: File) -> Record:
    if not isinstance(record.payload, dict):
        cause = "the record is no object, so it cannot take the column that its folder names."
        raise refusal(record.line, f"{cause} Load that folder itself.")
    for name, value in file.columns.items():
        record.payload.setdefault(name, value)
    return record


def _typed(
    records: Iterator[Record], columns: Sequence[SchemaColumn], options: ReadOptions, typed: Columns
) -> Iterator[Record]:
    """Reads values that no CSV reader has typed as if they were cells."""
    if (first := next(records, None)) is None:
        return
    own = {
        column_named(one, list(first.payload), first.line): TypedColumn(
            one, options.decimal, options.date_order, ","
        )
        for one in columns
    }
    typed.update(own)
    for record in itertools.chain([first], records):
        for name in own:
            record.payload[name] = _as_cell(record.payload[name])
        type_cells(record.line, record.payload, own)
        yield record


def _as_cell(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else write_json(value)
