"""From a path or a stream to records: unpack, decode, choose the format, parse."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import IO, NamedTuple

from rowq.files.csv_records import csv_records
from rowq.files.json_records import json_records, records_within
from rowq.files.options import ReadOptions
from rowq.files.record import WHOLE, Guesses, Place, Record, refusal
from rowq.files.source import Progress, Source, read_bytes
from rowq.files.text import decode
from rowq.model.errors import InvalidInput
from rowq.text.where import parse_field_text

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


def read_records(
    source: Source,
    options: ReadOptions | None = None,
    *,
    on_progress: Progress | None = None,
    guesses: Guesses | None = None,
    name: str | None = None,
) -> Iterator[Record]:
    """Yield each record of a file, or of a binary stream, which is left open.

    `on_progress` is told how many of the source's bytes have been read so far. `InvalidInput` can
    come after some records: for all or none, consume them in a transaction, or read twice.
    `name` is the file that a stream comes from, whose extension may tell its format.
    """
    options, guesses = options or ReadOptions(), guesses or Guesses()
    with contextlib.closing(read_bytes(source, on_progress)) as data:
        sample, chunks = _peek(decode(data, options.encoding, guesses))
        yield from parse(Start(sample, _suffix(name or source)), chunks, options, guesses, WHOLE)


def read_start(file: IO[bytes], name: str, options: ReadOptions, guesses: Guesses) -> Start:
    with contextlib.closing(read_bytes(file, None)) as data:
        return Start(_peek(decode(data, options.encoding, guesses))[0], _suffix(name))


def parse(
    start: Start, chunks: Iterator[str], options: ReadOptions, guesses: Guesses, place: Place
) -> Iterator[Record]:
    """The records in `chunks`, which are the text of a file or of a piece of one."""
    if not _is_json(*start, options):
        if options.records is not None:
            raise InvalidInput(
                "--records is for JSON, and this file is CSV. Leave it out, or pass --format json."
            )
        return csv_records(*start, chunks, options, guesses, place)
    if flags := options.table_flags:
        raise InvalidInput(
            f"{flags[0]} is for CSV, and this file is JSON. Leave it out, or pass --format csv."
        )
    if not place.is_first and options.format != "jsonl" and start.sample.lstrip()[:1] in ("[", ""):
        raise InvalidInput("A file that may be one JSON array cannot be read in pieces.")
    if options.records is not None:
        return records_within(chunks, parse_field_text(options.records))
    return json_records(chunks, options.format or (None if place.is_first else "jsonl"))


def _peek(chunks: Iterator[str]) -> tuple[str, Iterator[str]]:
    """The first whole lines, and all of the text again."""
    head = ""
    for chunk in chunks:
        head += chunk
        if len(head) >= _SAMPLE_CHARS:
            return head[: head.rfind("\n") + 1] or head, itertools.chain([head], chunks)
    return head, iter([head])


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
    if suffix in _CSV_SUFFIXES or options.table_flags:
        return False
    if _JSON_STRING_LINES.match(sample):
        raise refusal(
            1, "this could be a CSV header or a JSON string. Pass --format csv or --format jsonl."
        )
    return _JSON_START.match(sample) is not None
