"""The records of a JSON array, of JSON Lines, or of JSON values one after another."""

import json
from collections.abc import Iterator

from rowq.files.json_cursor import JsonCursor
from rowq.files.record import Record, refusal

_ARRAY_CHOICE = (
    "Pass --format json if each element is a record, or --format jsonl if each array is one."
)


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


def _value(cursor: JsonCursor) -> Record:
    record = cursor.read()
    # Otherwise 2024-01-02 would pass for several numbers.
    if not isinstance(record.payload, dict | list) and cursor.peek() and cursor.line == record.line:
        raise refusal(record.line, "this is not JSON. If the file is CSV, pass --format csv.")
    return record


def _elements(cursor: JsonCursor) -> Iterator[Record]:
    opened_on = cursor.line
    cursor.skip()
    following = cursor.peek()
    while following != "]":
        if not following:
            raise refusal(
                cursor.line, f"the file ends inside the array that opens on line {opened_on}."
            )
        yield cursor.read()
        following = cursor.peek()
        if following == ",":
            cursor.skip()
            following = cursor.peek()
        elif following not in ("]", ""):
            raise refusal(cursor.line, "invalid JSON: expecting ',' or ']' after a record.")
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
