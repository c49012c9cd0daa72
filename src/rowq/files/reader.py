"""From a path or a stream to records: unpack, decode, choose the format, parse."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import PurePath
from typing import IO, NamedTuple

from rowq.files.csv_layout import after_last_line
from rowq.files.csv_records import csv_records, sheet_records
from rowq.files.json_records import json_records, records_within
from rowq.files.options import ReadOptions
from rowq.files.record import Place, Record, refusal
from rowq.files.source import (
    WORKBOOKS,
    Progress,
    Source,
    decode,
    encoding_of,
    read_bytes,
    with_line_feeds,
)
from rowq.model.errors import InvalidInput
from rowq.text.where import parse_field_text

_HEAD_BYTES = 1024 * 1024
_SAMPLE_CHARS = 128 * 1024
_CSV_SUFFIXES = {".csv", ".tsv", ".tab", ".psv"}
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson", ".geojson"}
_JSON_OBJECTS = re.compile(r'\s*(?:\[\s*)?\{\s*"')
_JSON_START = re.compile(r"\s*(?:[\[{]|(?:-?\d[\d.eE+-]*|true|false|null)[ \t]*(?:\n|\Z))")
_JSON_STRING_LINES = re.compile(r'\s*+(?:"(?>(?:[^"\\\n]|\\.)*)"[ \t]*+(?:\n\s*+|\Z)){1,2}')
_MARKUP = re.compile(r"\s*<(?:\?xml|!doctype|html)", re.IGNORECASE)


class Start(NamedTuple):
    """What a file's format and layout are worked out from."""

    sample: str
    suffix: str
    encoding: str


def read_records(
    source: Source,
    options: ReadOptions | None = None,
    *,
    on_progress: Progress | None = None,
    name: str | None = None,
) -> Iterator[Record]:
    """Yield each record of a file, or of a binary stream, which is left open.

    `on_progress` is told how many of the source's bytes have been read so far. `InvalidInput` can
    come after some records: for all or none, consume them in a transaction, or read twice.
    `name` is the file that a stream comes from, whose extension may tell its format.
    """
    options = options or ReadOptions()
    with contextlib.closing(read_bytes(source, on_progress)) as chunks:
        head, data = _head(chunks)
        if options.format == "xlsx" or head.startswith(WORKBOOKS):
            yield from _workbook_records(data, options)
        else:
            yield from parse(*_start(head, data, name or source, options), options, Place())


def read_start(file: IO[bytes], name: str, options: ReadOptions) -> Start:
    with contextlib.closing(read_bytes(file, None)) as chunks:
        return _start(*_head(chunks), name, options)[0]


def parse(
    start: Start, chunks: Iterator[str], options: ReadOptions, place: Place
) -> Iterator[Record]:
    """The records in `chunks`, which are the text of a file or of a piece of one."""
    if not _is_json(with_line_feeds(start.sample), start.suffix, options):
        options.check_fit("CSV")
        return csv_records(start.sample, start.suffix, chunks, options, place)
    options.check_fit("JSON")
    chunks = map(with_line_feeds, chunks)
    if not place.is_first and options.format != "jsonl" and start.sample.lstrip()[:1] in ("[", ""):
        raise InvalidInput("A file that may be one JSON array cannot be read in pieces.")
    if options.records is not None:
        return records_within(chunks, parse_field_text(options.records))
    return json_records(chunks, options.format or (None if place.is_first else "jsonl"))


def _workbook_records(data: Iterator[bytes], options: ReadOptions) -> Iterator[Record]:
    from rowq.files.workbook import open_sheet, sheet_rows

    sheet = open_sheet(data, options.sheet)
    options.check_fit("a workbook")
    return sheet_records(partial(sheet_rows, sheet, options.decimal or "."), options)


def _head(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The first bytes, and all of the bytes again."""
    taken, size = [], 0
    while size < _HEAD_BYTES and (chunk := next(chunks, b"")):
        taken.append(chunk)
        size += len(chunk)
    return b"".join(taken), itertools.chain(taken, chunks)


def _start(
    head: bytes, data: Iterator[bytes], name: Source, options: ReadOptions
) -> tuple[Start, Iterator[str]]:
    """The start of the text, in whole lines, and all of the text again."""
    encoding = options.encoding or encoding_of(head)
    chunks, text = decode(data, encoding), ""
    while len(text) < _SAMPLE_CHARS and (chunk := next(chunks, None)) is not None:
        text += chunk
    sample = text if len(text) < _SAMPLE_CHARS else text[: after_last_line(text)] or text
    return Start(sample, _suffix(name), encoding), itertools.chain([text], chunks)


def _suffix(source: Source) -> str:
    if not isinstance(source, str | os.PathLike):
        return ""
    return PurePath(os.fspath(source).lower().removesuffix(".gz")).suffix


def _is_json(sample: str, suffix: str, options: ReadOptions) -> bool:
    if options.format:
        return options.format != "csv"
    if _MARKUP.match(sample):
        raise refusal(1, "the file is HTML or XML. If it is CSV after all, pass --format csv.")
    if suffix in _JSON_SUFFIXES or _JSON_OBJECTS.match(sample):
        return True
    if suffix in _CSV_SUFFIXES or options.unfit_for("JSON"):
        return False
    if _JSON_STRING_LINES.match(sample):
        raise refusal(
            1, "this could be a CSV header or a JSON string. Pass --format csv or --format jsonl."
        )
    return _JSON_START.match(sample) is not None
