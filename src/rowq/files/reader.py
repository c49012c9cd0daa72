"""From a path or a stream to records: unpack, decode, choose the format, parse."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import PurePath

from rowq.files.csv_records import csv_records
from rowq.files.json_records import json_records
from rowq.files.options import ReadOptions
from rowq.files.record import Record, refusal
from rowq.files.source import Progress, Source, read_bytes
from rowq.files.text import decode
from rowq.model.errors import InvalidInput

_SAMPLE_CHARS = 128 * 1024
_CSV_SUFFIXES = {".csv", ".tsv", ".tab", ".psv"}
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson", ".geojson"}
_JSON_OBJECTS = re.compile(r'\s*(?:\[\s*)?\{\s*"')
_JSON_START = re.compile(r"\s*(?:[\[{]|(?:-?\d[\d.eE+-]*|true|false|null)[ \t]*(?:\n|\Z))")
_JSON_STRING_LINES = re.compile(r'\s*+(?:"(?:[^"\\\n]|\\.)*+"[ \t]*+(?:\n\s*+|\Z)){1,2}')
_MARKUP = re.compile(r"\s*<(?:\?xml|!doctype|html)", re.IGNORECASE)


def read_records(
    source: Source, options: ReadOptions | None = None, *, on_progress: Progress | None = None
) -> Iterator[Record]:
    """Yield each record of a file, or of a binary stream, which is left open.

    `on_progress` is told how many of the source's bytes have been read so far. `InvalidInput` can
    come after some records: for all or none, consume them in a transaction, or read twice.
    """
    options = options or ReadOptions()
    with contextlib.closing(read_bytes(source, on_progress)) as data:
        sample, chunks = _peek(decode(data, options.encoding))
        suffix = _suffix(source)
        if not _is_json(sample, suffix, options):
            yield from csv_records(sample, chunks, options, suffix)
        elif flags := options.table_flags:
            raise InvalidInput(
                f"{flags[0]} is for CSV, and this file is JSON. Leave it out, or pass --format csv."
            )
        else:
            yield from json_records(chunks, options.format)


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
