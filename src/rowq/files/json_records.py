"""The records of a JSON array, of JSON Lines, or of JSON values one after another.

The array may also be a field of an object, as the features of GeoJSON are.
"""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from rowq.files.record import Record, check_record, refusal, too_large
from rowq.model.errors import InvalidInput
from rowq.model.filters import Path
from rowq.model.limits import MAX_NESTING, MAX_PAYLOAD_BYTES, brief
from rowq.model.payload import MAX_DIGITS, is_surely_too_large, read_json

# Indentation and escapes make a record's text longer than the payload that it becomes.
_MAX_RECORD_CHARS = 8 * MAX_PAYLOAD_BYTES
# Joined files have byte-order marks between records, and DOS ends a file with Ctrl-Z.
_BLANK = re.compile("[ \t\n\ufeff\x1a]*")
# A number, word or escape that the window cuts in two ends or fails this near to the edge.
_EDGE = 16
_SIZE_ADVICE = "If it wraps an array of records, name that field with --records."
_LONGEST_QUICK_LINE = 16 * 1024
_LONG_NUMBER = re.compile(rf"(?<![0-9])[0-9]{{{MAX_DIGITS + 1}}}")


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise InvalidInput(f"{brief(text)} is not a finite number. Write null or a string.")
    return number


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def _may_break_limits(short_text: str) -> bool:
    return (
        "\\u0000" in short_text
        or short_text.count("{") + short_text.count("[") > MAX_NESTING
        or (len(short_text) > MAX_DIGITS and _LONG_NUMBER.search(short_text) is not None)
    )


class JsonCursor:
    def __init__(self, chunks: Iterator[str]) -> None:
        self.line = 1
        self._chunks = chunks
        self._window = ""
        self._at = 0
        self._has_ended = False

    def peek(self) -> str:
        """Move to the next character that is not blank and return it; "" at the end."""
        while True:
            blank = _BLANK.match(self._window, self._at)
            assert blank is not None
            self.line += blank[0].count("\n")
            self._at = blank.end()
            if self._at < len(self._window) or self._has_ended:
                return self._window[self._at : self._at + 1]
            self._fill(1)

    def skip(self) -> None:
        self._at += 1

    def look_ahead(self) -> str:
        self._fill(2 * MAX_PAYLOAD_BYTES)
        return self._window

    def read(self) -> Record:
        while (decoded := self._decode()) is None:
            held = len(self._window) - self._at
            if held > _MAX_RECORD_CHARS or is_surely_too_large(self._window[self._at : -_EDGE]):
                raise too_large(self.line, _SIZE_ADVICE)
            # In bounded steps, since each try builds all the values that the window holds.
            self._fill(held + min(held, MAX_PAYLOAD_BYTES // 2) + 1)
        payload, end = decoded
        record = check_record(Record(self.line, payload), _SIZE_ADVICE)
        self.line += self._window.count("\n", self._at, end)
        self._at = end
        return record

    def read_whole_lines(self) -> Iterator[Record]:
        """Reads JSON Lines twice as fast. It stops at a line that is not one valid value."""
        window = self._window
        while (end := window.find("\n", self._at, self._at + _LONGEST_QUICK_LINE)) >= 0:
            try:
                record = Record(self.line, read_json(text := window[self._at : end]))
            except (msgspec.MsgspecError, ValueError, RecursionError):
                return
            self.line += 1
            self._at = end + 1
            yield check_record(record, _SIZE_ADVICE) if _may_break_limits(text) else record

    def _decode(self) -> tuple[Any, int] | None:
        """The next value and where it ends, or None if it may go on past the window."""
        edge = len(self._window) - _EDGE
        try:
            decoded = _DECODER.raw_decode(self._window, self._at)
        except json.JSONDecodeError as error:
            if not self._has_ended and (error.pos > edge or error.msg.startswith("Unterminated")):
                return None
            raise self._syntax_refusal(error) from None
        except InvalidInput as error:
            raise refusal(self.line, str(error)) from None
        except ValueError:
            cause = f"the record holds an integer of over {MAX_DIGITS} digits. Quote it."
            raise refusal(self.line, cause) from None
        except RecursionError:
            cause = f"the record is nested deeper than {MAX_NESTING} levels. Flatten it."
            raise refusal(self.line, cause) from None
        return decoded if self._has_ended or decoded[1] <= edge else None

    def _syntax_refusal(self, error: json.JSONDecodeError) -> InvalidInput:
        found = self._window[error.pos : error.pos + 41].partition("\n")[0]
        if error.pos == len(self._window):
            return refusal(self.line, "the file ends inside this record. Was it cut short?")
        line = self.line + self._window.count("\n", self._at, error.pos)
        cause = error.msg[0].lower() + error.msg[1:].removesuffix(" at")
        within = f" in the record that starts on line {self.line}" if line > self.line else ""
        return refusal(
            line,
            f"invalid JSON{within}: {cause} at {brief(found) if found else 'the end of the line'}. "
            "Correct it or, if the file is CSV, pass --format csv.",
        )

    def _fill(self, wanted: int) -> None:
        parts = [self._window[self._at :]]
        held = len(parts[0])
        while held < wanted and not self._has_ended:
            chunk = next(self._chunks, None)
            self._has_ended = chunk is None
            parts.append(chunk or "")
            held += len(parts[-1])
        self._window, self._at = "".join(parts), 0


_ARRAY_CHOICE = (
    "Pass --format json if each element is a record, or --format jsonl if each array is one."
)
# A value beside the records is skipped in parts this many levels down, so that it may be large.
_SKIPPED_LEVELS = 4


def json_records(chunks: Iterator[str], stated_format: str | None) -> Iterator[Record]:
    cursor = JsonCursor(chunks)
    if stated_format == "json":
        while first := cursor.peek():
            yield from _elements(cursor) if first == "[" else [_value(cursor)]
    elif stated_format is None and cursor.peek() == "[" and not _is_first_of_many(cursor):
        yield from _elements(cursor)
        if cursor.peek():
            raise refusal(cursor.line, f"more follows the end of the array. {_ARRAY_CHOICE}")
    else:
        while cursor.peek():
            yield _value(cursor)
            cursor.peek()
            yield from cursor.read_whole_lines()


def records_within(chunks: Iterator[str], path: Path) -> Iterator[Record]:
    """The elements of the array at `path` in each of the file's objects."""
    cursor = JsonCursor(chunks)
    while cursor.peek():
        yield from _within(cursor, path)


def _within(cursor: JsonCursor, path: Path) -> Iterator[Record]:
    wanted, opened_on = path[0], cursor.line
    if cursor.peek() != "{":
        raise refusal(cursor.line, f"--records looks for {brief(wanted)}, but this is no object.")
    others: list[str] = []
    is_found = False
    for name in _names(cursor):
        if name != wanted:
            others = [*others, brief(name)][:20]
            _skip_value(cursor, _SKIPPED_LEVELS)
            continue
        if is_found:
            raise refusal(cursor.line, f"the field {brief(name)} is here twice. Remove one.")
        if len(path) == 1 and cursor.peek() != "[":
            raise refusal(cursor.line, f"--records needs an array, and {brief(name)} is not one.")
        is_found = True
        yield from _within(cursor, path[1:]) if path[1:] else _elements(cursor)
    if not is_found:
        there = ", ".join(others) or "none"
        raise refusal(opened_on, f"--records finds no {brief(wanted)}. The fields there: {there}.")


def _names(cursor: JsonCursor) -> Iterator[str]:
    """Each name in the object ahead, with the cursor at its value, which the caller must pass."""
    for _ in _members(cursor, "object", "}"):
        name = cursor.read().payload
        if not isinstance(name, str) or cursor.peek() != ":":
            raise refusal(cursor.line, "invalid JSON: expecting a field's name and ':'.")
        cursor.skip()
        cursor.peek()
        yield name


def _skip_value(cursor: JsonCursor, levels: int) -> None:
    opening = cursor.peek()
    if not levels or opening not in ("{", "["):
        cursor.read()
        return
    for _ in _names(cursor) if opening == "{" else _members(cursor, "array", "]"):
        _skip_value(cursor, levels - 1)


def _value(cursor: JsonCursor) -> Record:
    record = cursor.read()
    # Otherwise 2024-01-02 would pass for several numbers.
    if not isinstance(record.payload, dict | list) and cursor.peek() and cursor.line == record.line:
        raise refusal(record.line, "this is not JSON. If the file is CSV, pass --format csv.")
    return record


def _elements(cursor: JsonCursor) -> Iterator[Record]:
    return (cursor.read() for _ in _members(cursor, "array", "]"))


def _members(cursor: JsonCursor, kind: str, closing: str) -> Iterator[None]:
    """Stops at each member of the array or object ahead, which the caller must then pass."""
    opened_on = cursor.line
    cursor.skip()
    following = cursor.peek()
    while following != closing:
        if not following:
            raise refusal(
                cursor.line, f"the file ends inside the {kind} that opens on line {opened_on}."
            )
        yield
        following = cursor.peek()
        if following == ",":
            cursor.skip()
            following = cursor.peek()
        elif following not in (closing, ""):
            raise refusal(cursor.line, f"invalid JSON: expecting ',' or {closing!r} after a value.")
    cursor.skip()


def _is_first_of_many(cursor: JsonCursor) -> bool:
    """Whether the array ahead is one line of JSON Lines, rather than the whole file."""
    line, _, rest = cursor.look_ahead().partition("\n")
    if not rest.strip():
        return False
    try:
        elements = json.loads(line)
    except (ValueError, RecursionError):
        return False
    if elements and all(isinstance(element, dict) for element in elements):
        raise refusal(cursor.line, f"the file holds several arrays of objects. {_ARRAY_CHOICE}")
    return True
