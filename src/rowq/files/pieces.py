"""Cuts a large file into pieces that separate tasks can read.

A line break may lie inside a quoted cell or a JSON value, and only reading all that comes before it
would show that for certain. So a cut is first a guess: a line from which several records can be
read. Reading the pieces then proves it. The first piece starts where the file does, and a piece
that is read to its end without a refusal has ended between two records, so the next one starts
between two as well. Each piece takes its encoding, format and layout from the start of the file.

If a piece is refused, the caller must discard the records of all, and read the file whole. That
gives the right records, or the error with its true line.
"""

import codecs
import contextlib
import itertools
from collections.abc import Iterator
from typing import IO, NamedTuple

from rowq.files.options import ReadOptions
from rowq.files.reader import Start, parse, read_start
from rowq.files.record import Place, Record
from rowq.files.source import CHUNK_BYTES, decode, is_compressed
from rowq.model.errors import InvalidInput

# Far more than the start of a file, from which its layout is worked out.
SMALLEST_PIECE = 1024 * 1024
_LINES_TRIED = 100
# More than --footer-rows can be, so that the whole footer lies in the last piece.
_RECORDS_TRIED = 25
# In these the meaning of a byte depends on shifts that came before it.
_STATEFUL_ENCODINGS = ("iso2022", "hz", "utf-7")


class Piece(NamedTuple):
    """A range of a file's bytes. `end` is None for the last piece."""

    start: int
    end: int | None


def cut(file: IO[bytes], name: str, size: int, count: int, options: ReadOptions) -> list[int]:
    """Where at most `count` pieces of about equal size start."""
    cuts = [0]
    with contextlib.suppress(InvalidInput):  # Reading it will say why.
        if _has_plain_lines(file.read(CHUNK_BYTES), options.encoding):
            file.seek(0)
            start = read_start(file, name, options)
            for near in range(size // count, size - count, size // count):
                if (found := _cut_after(file, max(near, cuts[-1]), start, options)) is None:
                    break
                cuts.append(found)
    return cuts


def read_piece(file: IO[bytes], name: str, piece: Piece, options: ReadOptions) -> Iterator[Record]:
    """The records of one of several pieces. Their lines are counted from the piece's start."""
    return _records(file, piece, read_start(file, name, options), options)


def _has_plain_lines(head: bytes, encoding: str | None) -> bool:
    """Whether every byte 0x0a ends a line, and a decoder can start after it."""
    if is_compressed(head) or b"\x00" in head or head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return False
    name = codecs.lookup(encoding or "utf-8").name
    return b"\n".decode(name, "replace") == "\n" and not name.startswith(_STATEFUL_ENCODINGS)


def _cut_after(file: IO[bytes], near: int, start: Start, options: ReadOptions) -> int | None:
    file.seek(near)
    ahead, at = file.read(SMALLEST_PIECE), 0
    for _ in range(_LINES_TRIED):
        if not (at := ahead.find(b"\n", at) + 1):
            break
        if ahead.startswith(codecs.BOM_UTF8, at):  # It would be dropped, as at a file's start.
            continue
        records = _records(file, Piece(near + at, None), start, options)
        with contextlib.suppress(InvalidInput):
            if sum(1 for _ in itertools.islice(records, _RECORDS_TRIED)) == _RECORDS_TRIED:
                return near + at
    return None


def _records(file: IO[bytes], piece: Piece, start: Start, options: ReadOptions) -> Iterator[Record]:
    chunks = decode(_bytes_of(file, piece), start.encoding)
    return parse(start, chunks, options, Place(piece.start == 0, piece.end is None))


def _bytes_of(file: IO[bytes], piece: Piece) -> Iterator[bytes]:
    file.seek(at := piece.start)
    while at != piece.end:
        size = CHUNK_BYTES if piece.end is None else min(CHUNK_BYTES, piece.end - at)
        if not (chunk := file.read(size)):
            return
        at += len(chunk)
        yield chunk
