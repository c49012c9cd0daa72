"""The rows of a Parquet file as records, read with PyArrow and written as the sink writes them.

The one difference is that a DECIMAL is a number, as it is when it comes from CSV.
"""

import itertools
from collections.abc import Container, Iterator
from typing import IO, Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from rowq.files import Record
from rowq.files.cells import exact_number
from rowq.files.pieces import Piece
from rowq.model.errors import InvalidInput
from rowq.model.limits import brief
from rowq.spark.drafts import plain

_BATCH_ROWS = 2_000
_BUFFER_BYTES = 1024 * 1024


def parquet_records(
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
                    json_values(column.cast(kind), name, name.casefold() in as_text)
                    for column, kind, name in zip(batch, kinds, names, strict=True)
                ]
                for row in zip(*columns, strict=True):
                    yield Record(next(lines), dict(zip(names, row, strict=True)))
    except (OSError, pa.ArrowException) as error:
        raise InvalidInput(f"It cannot be read as Parquet: {str(error)[:300]!r}.") from None


def json_values(column: pa.Array, name: str, as_text: bool = False) -> list[Any]:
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
