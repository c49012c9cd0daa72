"""A record, and the limits that it must meet to become a message."""

from typing import Any, NamedTuple

import msgspec

from rowq.model.errors import InvalidInput, TooLarge
from rowq.model.limits import MAX_NESTING, MAX_PAYLOAD_BYTES

# Indentation and escapes make a record's text longer than the payload that it becomes.
MAX_RECORD_CHARS = 8 * MAX_PAYLOAD_BYTES
# No character takes more than six bytes as JSON, so shorter text needs no measuring.
SURELY_FITS_CHARS = MAX_PAYLOAD_BYTES // 6


class Record(NamedTuple):
    line: int
    """Where it starts, counted from 1."""
    payload: Any


def refusal(line: int, cause: str) -> InvalidInput:
    return InvalidInput(f"Line {line}: {cause}")


def too_large(line: int, advice: str) -> TooLarge:
    return TooLarge(f"Line {line}: the record is over the payload limit of 1 MiB. {advice}")


def too_deep(line: int) -> InvalidInput:
    return refusal(line, f"the record nests more than {MAX_NESTING} levels deep. Flatten it.")


def check_size(record: Record, advice: str) -> None:
    if len(msgspec.json.encode(record.payload)) > MAX_PAYLOAD_BYTES:
        raise too_large(record.line, advice)
