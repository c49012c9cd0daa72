"""A file that is read in pieces gives the records that it gives whole."""

import gzip
import io
import json

import pytest

from rowq.files import ReadOptions, pieces, reader, source
from rowq.model.errors import InvalidInput
from tests.files.reading import payloads

NUMBERS = range(600)
TABLE = "".join(f"{n},José {n}\n" for n in NUMBERS)
OBJECTS = [{"n": n, "tags": ["é", {"a": n}]} for n in NUMBERS]
LINES = "".join(json.dumps(one, ensure_ascii=False) + "\n" for one in OBJECTS)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "SMALLEST_PIECE", 1000)
    monkeypatch.setattr(reader, "_SAMPLE_CHARS", 500)
    monkeypatch.setattr(reader, "_HEAD_BYTES", 500)
    monkeypatch.setattr(source, "CHUNK_BYTES", 250)


def cut(data, **options):
    cuts = pieces.cut(io.BytesIO(data), "", len(data), 3, ReadOptions(**options))
    return list(map(pieces.Piece, cuts, [*cuts[1:], None]))


def in_pieces(data, **options):
    """The payloads, or None if the pieces show that the file must be read whole."""
    parts, found = cut(data, **options), []
    assert len(parts) == 3
    try:
        for part in parts:
            read = pieces.read_piece(io.BytesIO(data), "", part, ReadOptions(**options))
            found += [record.payload for record in read]
    except InvalidInput:
        return None
    return found


CUTTABLE = {
    "a table": (f"id,name\n{TABLE}".encode(), {}),
    "titles and CRLF": (f"Sales\n\nid,name\n{TABLE}".replace("\n", "\r\n").encode("utf-8-sig"), {}),
    "no header": (TABLE.encode(), {"header_line": 0}),
    "joined tables": (f"id,name\n{TABLE}".encode("utf-8-sig") * 3, {}),
    "a footer": (f"id,name\n{TABLE}Total,1\nEnd\n".encode(), {"footer_rows": 2}),
    "types": (f"id,name\n{TABLE}".encode("cp850"), {"schema": "id INT", "encoding": "cp850"}),
    "a late decimal point": (b"a,b\n" + b"x,2\n" * 900 + b"x,2.5\n", {"schema": "b DOUBLE"}),
    "line breaks in cells": (
        ("id,note\n" + "".join(f'{n},"a\nb\n\nc ""d"""\n' for n in NUMBERS)).encode(),
        {},
    ),
    "CRLF in cells": (("id,note\r\n" + '1,"a\r\nb\rc"\r\n' * 600).encode(), {}),
    "JSON Lines": (LINES.encode(), {}),
    "indented JSON": ("\n".join(json.dumps(one, indent=1) for one in OBJECTS).encode(), {}),
    "lines of arrays": (b"[1, 2, 3]\n" * 600, {"format": "jsonl"}),
    "arrays after an object": (b"{}\n" + b'[{"a": 1}]\n' * 600, {}),
}


@pytest.mark.parametrize("kind", CUTTABLE)
def test_pieces_give_the_same_records_in_the_same_order(kind):
    data, options = CUTTABLE[kind]
    assert in_pieces(data, **options) == payloads(data, **options)


UNCUTTABLE = {
    "gzip": (gzip.compress(LINES.encode(), 0), {}),
    "UTF-16": (LINES.encode("utf-16"), {}),
    "shifts": (json.dumps(OBJECTS[0]).encode("utf-7") * 600, {"encoding": "utf-7"}),
    "one array": (json.dumps(OBJECTS, indent=1).encode(), {}),
    "one object": (json.dumps({"a": OBJECTS}, indent=1).encode(), {"records": "a"}),
    "a few rows": (b"a,b\n" * 30, {}),
}


@pytest.mark.parametrize("kind", UNCUTTABLE)
def test_some_files_are_left_whole(kind):
    data, options = UNCUTTABLE[kind]
    assert cut(data, **options) == [(0, None)]


def test_a_cut_inside_a_cell_that_looks_like_a_table_is_found_out():
    data = f'id,name\n1,"{TABLE}"\n{TABLE[:500]}'.encode()
    assert in_pieces(data) is None


def test_pieces_that_differ_in_decimal_mark_or_date_order_are_found_out():
    plain = b"1;2\n" * 900
    assert in_pieces(b"a;b\n" + plain + b"1;2,5\n" + plain + b"1;2.5\n", schema="b DOUBLE") is None
    days = b"a;b\n" + b"1;\n" * 900 + b"1;31/1/2024\n" + b"1;\n" * 900 + b"1;1/31/2024\n"
    assert in_pieces(days, schema="b DATE") is None


def test_a_total_is_looked_for_only_at_the_end_of_the_file():
    assert len(in_pieces(b"item,n\n" + b"Total,1\n" * 600 + b"nut,1\n")) == 601
    assert in_pieces(b"item,n\n" + b"nut,1\n" * 600 + b"Total,600\n") is None
